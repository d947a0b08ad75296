/*
 * Compiles comparisons, IN lists and ANY or ALL. Most types are compared by their normalized keys:
 * words that order as the values do. A long list of numbers becomes a binary search, and a list of
 * text a hash look-up.
 */
#include "postgres.h"

#include <assert.h>

#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "planner/compile/operand.h"
#include "program/scalar.h"

/* A longer list of numbers is looked up, and a longer list of anything else left to the backend. */
#define MAX_COMPARED_LIST 8
#define MAX_UNSEARCHABLE_LIST 64

static bool is_instant(TypeClass class)
{
    return class == CLASS_DATE || class == CLASS_TIMESTAMP || class == CLASS_TIMESTAMPTZ;
}

static bool is_string(TypeClass class)
{
    return class == CLASS_TEXT || class == CLASS_BPCHAR;
}

bool comparable(Operand left, Operand right)
{
    if (left.class == CLASS_OTHER || (left.class == CLASS_ORDINAL && left.type != right.type))
        return false;
    return left.class == right.class || (is_instant(left.class) && is_instant(right.class));
}

/* The form in which `operand` is compared with `other`, which may belong to another builder. */
Operand comparison_form(Builder *builder, Operand operand, Operand other)
{
    if (is_instant(operand.class))
        return to_instant_class(builder, operand, Max(operand.class, other.class));
    if (operand.class == CLASS_BPCHAR && operand.encoding == ENCODING_BYTES)
        return operand_with_step(operand, emit_unary(builder, OP_TEXT_TRIM_END, operand.step));
    if (operand.encoding == ENCODING_FIXED && other.encoding == ENCODING_FIXED)
        return rescale(builder, operand, Max(operand.scale, other.scale));
    return operand.class == CLASS_NUMERIC ? to_decimal(builder, operand) : operand;
}

/* Unlike qsort, this answers a cancel. */
#define ST_SORT sort_entries
#define ST_ELEMENT_TYPE WordMapEntry
#define ST_COMPARE(left, right) (((left)->key > (right)->key) - ((left)->key < (right)->key))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

WordMap *word_map_create(int capacity)
{
    return palloc0(sizeof(WordMap) + capacity * sizeof(WordMapEntry));
}

void word_map_add(WordMap *map, int64 key, int64 value)
{
    ((WordMapEntry *)word_map_entries(map))[map->count++] = (WordMapEntry){key, value};
}

StepId emit_map(Builder *builder, WordMap *map, StepId key)
{
    sort_entries((WordMapEntry *)word_map_entries(map), map->count);
    return emit_lookup(
        builder, OP_MAP,
        add_given_table(builder, map, sizeof *map + map->count * sizeof(WordMapEntry)), key);
}

/* An enum's order is that of its labels' real-valued positions. */
static StepId emit_enum_order(Builder *builder, Operand operand)
{
    CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(operand.type));
    WordMap *map = word_map_create(labels->n_members);

    for (int i = 0; i < labels->n_members; i++) {
        Form_pg_enum label = (Form_pg_enum)GETSTRUCT(&labels->members[i]->tuple);
        Operands position = {.a = value_word(bits_of(label->enumsortorder))};

        word_map_add(map, label->oid, op_FLOAT_KEY(position).low);
    }
    ReleaseSysCacheList(labels);

    StepId order = emit_map(builder, map, operand.step);

    return emit_unless(builder, emit_with(builder, OP_EQUAL, order, NOT_FOUND), FAULT_UNFIT, order);
}

/* Intervals compare by their length, with 30 days to a month. */
static int emit_interval_order(Builder *builder, StepId interval, StepId *words)
{
    IntervalSteps parts = emit_interval_parts(builder, interval);
    StepId day = emit_word(builder, DAY_MICROSECONDS);
    StepId whole_days = emit_mode(builder, OP_DIVIDE, ROUND_DOWN, parts.time, day);
    StepId days =
        emit_binary(builder, OP_ADD, emit_with(builder, OP_MULTIPLY, parts.months, 30), parts.days);

    words[0] = emit_binary(builder, OP_ADD, days, whole_days);
    words[1] = emit_binary(builder, OP_SUBTRACT, parts.time,
                           emit_binary(builder, OP_MULTIPLY, whole_days, day));
    return 2;
}

int emit_order_words(Builder *builder, Operand operand, StepId *words)
{
    if (operand.class == CLASS_OTHER || is_string(operand.class))
        return 0;
    if (operand.class == CLASS_INTERVAL)
        return emit_interval_order(builder, operand.step, words);
    if (operand.encoding == ENCODING_DECIMAL)
        operand.step = emit_unary(builder, OP_DECIMAL_KEY, operand.step);
    if (encoding_shape(operand.encoding) == SHAPE_PAIR) {
        words[0] = emit_unary(builder, OP_HIGH, operand.step);
        words[1] = emit_unary(builder, OP_LOW, operand.step);
        return 2;
    }
    words[0] = operand.class == CLASS_FLOAT  ? emit_unary(builder, OP_FLOAT_KEY, operand.step)
               : operand.class == CLASS_ENUM ? emit_enum_order(builder, operand)
                                             : operand.step;
    return 1;
}

static StepId emit_comparison(Builder *builder, Operation test, Operand left, Operand right,
                              Oid collation)
{
    assert(test == OP_EQUAL || test == OP_LESS);
    if (!comparable(left, right))
        return NO_STEP;

    Operand first = comparison_form(builder, left, right);
    Operand second = comparison_form(builder, right, left);
    StepId first_words[MAX_KEY_WORDS];
    StepId second_words[MAX_KEY_WORDS];

    if (is_string(first.class) && test == OP_EQUAL)
        return collation_equates_bytes(collation)
                   ? emit_binary(builder, OP_TEXT_EQUAL, first.step, second.step)
                   : NO_STEP;
    if (is_string(first.class) && !collation_compares_bytes(collation))
        return NO_STEP;
    if (is_string(first.class) || first.encoding == ENCODING_DECIMAL) {
        Operation compare = is_string(first.class) ? OP_TEXT_COMPARE : OP_DECIMAL_COMPARE;

        return emit_with(builder, test, emit_binary(builder, compare, first.step, second.step), 0);
    }
    if (first.class == CLASS_ENUM && test == OP_EQUAL)
        return emit_binary(builder, test, first.step, second.step);

    int count = emit_order_words(builder, first, first_words);

    emit_order_words(builder, second, second_words);

    StepId leading = emit_binary(builder, test, first_words[0], second_words[0]);

    if (count == 1)
        return leading;
    return emit_select(builder, emit_binary(builder, OP_EQUAL, first_words[0], second_words[0]),
                       emit_binary(builder, test, first_words[1], second_words[1]), leading);
}

StepId emit_equal(Builder *builder, Operand left, Operand right, Oid collation)
{
    return emit_comparison(builder, OP_EQUAL, left, right, collation);
}

StepId emit_less(Builder *builder, Operand left, Operand right, Oid collation)
{
    return emit_comparison(builder, OP_LESS, left, right, collation);
}

Operand compile_comparison(Builder *builder, const Call *call)
{
    static const struct {
        const char *name;
        Operation test;
        bool swapped, negated;
    } comparisons[] = {{"=", OP_EQUAL, false, false}, {"<>", OP_EQUAL, false, true},
                       {"<", OP_LESS, false, false},  {">=", OP_LESS, false, true},
                       {">", OP_LESS, true, false},   {"<=", OP_LESS, true, true}};

    if (argument_class(call, 0) == CLASS_OTHER || argument_class(call, 1) == CLASS_OTHER)
        return UNSUPPORTED;
    for (size_t i = 0; i < lengthof(comparisons); i++) {
        if (strcmp(call->name, comparisons[i].name) != 0)
            continue;

        Operand sides[] = {compile_argument(builder, call, 0), compile_argument(builder, call, 1)};
        StepId result = emit_comparison(builder, comparisons[i].test, sides[comparisons[i].swapped],
                                        sides[!comparisons[i].swapped], call->collation);

        if (result != NO_STEP)
            return operand_of(BOOLOID, comparisons[i].negated ? emit_not(builder, result) : result);
    }
    return UNSUPPORTED;
}

/* An array's elements: expressions, or a constant's values, which may be millions. */
typedef struct Elements {
    const List *expressions;
    ArrayType *values;
    int count;
} Elements;

typedef struct ElementWalk {
    Elements elements;
    int next;
    ArrayIterator iterator;
    Const *current;
} ElementWalk;

/* False if they are not known before the scan. */
static bool array_elements(Expr *array, Elements *elements)
{
    *elements = (Elements){0};
    if (IsA(array, ArrayExpr) && !((ArrayExpr *)array)->multidims) {
        elements->expressions = ((ArrayExpr *)array)->elements;
        elements->count = list_length(elements->expressions);
        return true;
    }
    if (!IsA(array, Const))
        return false;
    elements->values = DatumGetArrayTypeP(((Const *)array)->constvalue);
    elements->count = ArrayGetNItems(ARR_NDIM(elements->values), ARR_DIMS(elements->values));
    return true;
}

/* NULL at the end. A constant's element lasts only until the next call. */
static Expr *next_element(ElementWalk *walk)
{
    ArrayType *values = walk->elements.values;

    CHECK_FOR_INTERRUPTS();
    if (walk->next == walk->elements.count)
        return NULL;
    if (!values)
        return list_nth(walk->elements.expressions, walk->next++);
    if (walk->next++ == 0) {
        walk->iterator = array_create_iterator(values, 0, NULL);
        walk->current = makeNullConst(ARR_ELEMTYPE(values), -1, InvalidOid);
    }
    array_iterate(walk->iterator, &walk->current->constvalue, &walk->current->constisnull);
    return (Expr *)walk->current;
}

/* The element in `probe`'s encoding; NULL if no such value equals it, a fault if unknown. */
static Value element_like(Operand probe, const Const *element)
{
    bool is_numeric = probe.class == CLASS_NUMERIC;
    Encoding encoding = is_numeric                    ? ENCODING_DECIMAL
                        : probe.class == CLASS_BPCHAR ? ENCODING_TRIMMED
                                                      : probe.encoding;
    Value value = encode_datum(encoding, 0, element->constvalue, (int16)element->constlen,
                               element->constbyval);

    if (!is_numeric || value.state)
        return value;

    Step round = {.x = probe.scale};
    Operands in = {.step = &round, .a = value};

    in.b = op_DECIMAL_ROUND(in);
    if (in.b.state)
        return in.b;

    Wide digits = decimal_from_value(in.b).digits;

    if (op_DECIMAL_COMPARE(in).low != 0 || digits != (int64)digits)
        return value_absent(STATE_NULL);
    return value_word((int64)digits);
}

/* Whether `probe` equals any element, by one look-up; NO_STEP if that cannot tell. */
static StepId emit_membership(Builder *builder, Operand probe, Elements elements, Oid collation)
{
    bool is_text = is_string(probe.class);
    WordMap *map = word_map_create(elements.count);
    List *texts = NIL;
    bool has_null = false;
    ElementWalk walk = {elements};

    if (is_text ? !collation_equates_bytes(collation)
                : elements.count <= MAX_COMPARED_LIST || probe.class == CLASS_FLOAT ||
                      encoding_shape(probe.encoding) != SHAPE_WORD)
        return NO_STEP;
    for (const Const *element; (element = (const Const *)next_element(&walk));) {
        if (!IsA(element, Const) || type_class(getBaseType(element->consttype)) != probe.class)
            return NO_STEP;
        has_null |= element->constisnull;

        Value value =
            element->constisnull ? value_absent(STATE_NULL) : element_like(probe, element);

        if (value.state & FAULT_ANY)
            return NO_STEP;
        if (!value.state && is_text)
            texts = lappend(texts, memcpy(palloc(sizeof value), &value, sizeof value));
        else if (!value.state)
            word_map_add(map, value.low, 0);
    }

    StepId place = !is_text ? emit_map(builder, map, probe.step)
                            : emit_lookup(builder, OP_TEXT_FIND,
                                          add_table(builder, (TableSource){.kind = TABLE_TEXT_LIST,
                                                                           .texts = texts}),
                                          comparison_form(builder, probe, probe).step);
    StepId found = emit_binary(builder, OP_LESS, emit_word(builder, NOT_FOUND), place);

    if (!has_null)
        return found;
    return emit_binary(builder, OP_OR, found,
                       emit_value(builder, SHAPE_WORD, value_absent(STATE_NULL)));
}

Operand compile_array_comparison(Builder *builder, const ScalarArrayOpExpr *comparison)
{
    Expr *probe = linitial(comparison->args);
    Expr *array = lsecond(comparison->args);
    OpExpr *each = (OpExpr *)make_opclause(comparison->opno, BOOLOID, false, probe, probe,
                                           InvalidOid, comparison->inputcollid);
    Elements elements;
    Call call;

    if (!read_call((Expr *)each, &call) || argument_class(&call, 0) == CLASS_OTHER)
        return UNSUPPORTED;

    Operand operand = compile_expression(builder, probe);

    if (IsA(array, Const) && ((Const *)array)->constisnull)
        return operand_absent(builder, operand_of(BOOLOID, NO_STEP), STATE_NULL);
    if (!array_elements(array, &elements))
        return UNSUPPORTED;

    StepId result = NO_STEP;

    if (elements.count > 0 && strcmp(call.name, comparison->useOr ? "=" : "<>") == 0)
        result = emit_membership(builder, operand, elements, call.collation);
    if (result != NO_STEP)
        return operand_of(BOOLOID, comparison->useOr ? result : emit_not(builder, result));
    if (elements.count > MAX_UNSEARCHABLE_LIST)
        return UNSUPPORTED;

    ElementWalk walk = {elements};

    for (Expr *element; (element = next_element(&walk));) {
        call.arguments = list_make2(probe, elements.values ? copyObject(element) : element);

        StepId next = compile_comparison(builder, &call).step;

        if (next == NO_STEP)
            next = compile_text_call(builder, &call).step;
        if (next == NO_STEP)
            return UNSUPPORTED;
        result = result == NO_STEP
                     ? next
                     : emit_binary(builder, comparison->useOr ? OP_OR : OP_AND, result, next);
        /* PostgreSQL builds the whole array first, so an element past the deciding one may fail. */
        if (builder->states[next] & FAULT_ANY)
            result =
                emit_unless(builder,
                            emit_binary(builder, OP_LESS, emit_unary(builder, OP_IS_NULL, next),
                                        emit_word(builder, 0)),
                            FAULT_ERROR, result);
    }
    return operand_of(BOOLOID, elements.count ? result : emit_word(builder, !comparison->useOr));
}
