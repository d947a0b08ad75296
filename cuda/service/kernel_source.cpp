/*
 * Code generation by unrolling the interpreter: each instruction becomes a call of the function
 * that the interpreter would run for it, on operands in registers. Jumps become loops.
 *
 * Instruction 7 puts its result in v7. Its forms are the constants F7, A7, B7 and C7, and it reads
 * the query's constants from code[7] when it runs. So the source is made of this file's own words,
 * and of numbers that check_program has verified.
 */
#include "service/kernel_source.h"

#include <string_view>

#include "program/scalar.h"

/* Further totals would crowd out the values, and get cells. */
constexpr int MAX_TOTALS_IN_REGISTERS = 16;
constexpr size_t INDENT = 4;

#define OPERATION_NAME(name, ...) #name,
#define ACCUMULATOR_NAME(name, ...) "ACCUMULATE_" #name,

constexpr const char *OPERATION_NAMES[] = {ALL_OPERATIONS(OPERATION_NAME)};
/* Of the kinds that fit a Run. */
constexpr const char *RUN_KIND_NAMES[] = {"ACCUMULATE_COUNT", "ACCUMULATE_SUM",
                                          WORD_ACCUMULATORS(ACCUMULATOR_NAME)};

static bool has_unchecked_form(unsigned operation)
{
    return operation == OP_ADD || operation == OP_SUBTRACT || operation == OP_MULTIPLY ||
           operation == OP_CHECK;
}

/* Whether it is short enough to repeat for each of a thread's rows, and safe on any words. */
static bool is_unrolled(unsigned operation)
{
    switch (operation) {
    case OP_LOW:
    case OP_HIGH:
    case OP_PAIR:
    case OP_EQUAL:
    case OP_LESS:
    case OP_BIT_AND:
    case OP_BIT_OR:
    case OP_BIT_XOR:
    case OP_BUCKET:
    case OP_HASH:
    case OP_BIT_TEST:
    case OP_BLOOM_TEST:
    case OP_FLOAT_ADD:
    case OP_FLOAT_MULTIPLY:
    case OP_FLOAT_KEY:
    case OP_FLOAT_TO_SINGLE:
    case OP_FLOAT_FROM_INTEGER:
    case OP_DATE_TO_TIMESTAMP:
    case OP_TIMESTAMP_TO_DATE:
        return true;
    default:
        return !operation_is_strict(operation) || has_unchecked_form(operation);
    }
}

namespace
{
/* What takes the place of a $ in a pattern. */
struct Argument {
    Argument(uint32_t number) : text(std::to_string(number))
    {
    }
    Argument(std::string words) : text(std::move(words))
    {
    }
    Argument(const char *words) : text(words)
    {
    }
    std::string text;
};

using Arguments = std::initializer_list<Argument>;

struct Section {
    std::string text;
    size_t depth;
};

class Generator
{
  public:
    Generator(const Program &program, const Lowered &lowered)
        : program_(program), lowered_(lowered), writers_(lowered.slot_count)
    {
    }
    KernelSource run();

  private:
    std::string fill(std::string_view pattern, Arguments arguments = {}) const;
    void write(Section &section, std::string_view pattern, Arguments arguments = {}) const;
    void write(std::string_view pattern, Arguments arguments = {});
    std::string operand(const SlotOperand &operand, std::string_view as_constant) const;
    std::string join(const Instruction &instruction) const;
    void write_list(const Instruction &instruction);
    void write_skip_if(const char *condition, const Instruction &instruction);

    void write_compute(const Instruction &instruction);
    void write_enter_dictionary(const Instruction &instruction);
    void write_loop_head(const Instruction &instruction);
    void write_accumulate(const Instruction &instruction);
    void write_instruction(const Instruction &instruction);
    std::string assemble();

    const Program &program_;
    const Lowered &lowered_;
    KernelSource source_;
    Section memos_ = {"", 1}, states_ = {"", 1}, tile_ = {"", 2}, ending_ = {"", 1};

    uint32_t at_ = 0;
    std::string a_, b_, c_;         /* the operands of the instruction at `at_` */
    std::vector<uint32_t> writers_; /* for each slot, the instruction whose result it holds */
    const Instruction *open_loop_ = nullptr; /* the latest, until its exit */
    int totals_ = 0;
    uint32_t local_kinds_ = 0;
};
} // namespace

/* Each @ becomes the instruction's number, and each $ the next argument. */
std::string Generator::fill(std::string_view pattern, Arguments arguments) const
{
    const Argument *next = arguments.begin();
    std::string text;

    for (size_t mark; (mark = pattern.find_first_of("@$")) != pattern.npos;) {
        text += pattern.substr(0, mark);
        text += pattern[mark] == '@' ? std::to_string(at_) : next++->text;
        pattern.remove_prefix(mark + 1);
    }
    return text += pattern;
}

void Generator::write(Section &section, std::string_view pattern, Arguments arguments) const
{
    section.depth -= pattern.front() == '}';
    section.text.append(section.depth * INDENT, ' ').append(fill(pattern, arguments)) += '\n';
    section.depth += pattern.back() == '{';
}

void Generator::write(std::string_view pattern, Arguments arguments)
{
    write(tile_, pattern, arguments);
}

std::string Generator::operand(const SlotOperand &operand, std::string_view as_constant) const
{
    return operand.low_slot == NO_SLOT ? fill(as_constant)
                                       : fill("v$", {writers_[operand.low_slot]});
}

std::string Generator::join(const Instruction &instruction) const
{
    return fill("join_of(code[@], $, $)",
                {instruction.join_kind, join_table_of(&program_, instruction.join)->method});
}

void Generator::write_list(const Instruction &instruction)
{
    std::string visits;

    for (uint32_t i = 0, place = instruction.list_start; i < instruction.list_count; i++, place++)
        visits += fill(" visit($, $);",
                       {i, operand(lowered_.lists[place],
                                   fill("constant<ANY_VALUE>(scan.lists[$])", {place}))});
    write("auto list@ = [&]([[maybe_unused]] auto visit) {$ };", {visits});
}

void Generator::write_skip_if(const char *condition, const Instruction &instruction)
{
    write("if ($) $;", {condition, instruction.when_empty < at_ ? "continue" : "return true"});
}

void Generator::write_compute(const Instruction &instruction)
{
    const Step &step = instruction.step;
    const char *name = OPERATION_NAMES[step.operation];
    const char *loop = !is_unrolled(step.operation)          ? "compute_live_rows"
                       : operation_is_strict(step.operation) ? "compute_all_rows<true>"
                                                             : "compute_all_rows<false>";
    std::string result = has_unchecked_form(step.operation)
                             ? fill("F@ & CHECKED ? op_$(in) : unchecked_$(in)", {name, name})
                         : is_unrolled(step.operation) ? fill("op_$(in)", {name})
                                                       : fill("apply_strict(op_$, in)", {name});

    write("$(tile, step_of(code[@], $, $), code[@].table, v@, $, $, $,",
          {loop, step.mode, step.fault, a_, b_, c_});
    write("    [](Operands in) { return $; });", {result});
}

/* The memo and the result are named after the LeaveDictionary that follows. */
void Generator::write_enter_dictionary(const Instruction &instruction)
{
    uint32_t leave = at_;

    while (lowered_.instructions[leave].code != Code::LeaveDictionary)
        leave++;
    write(memos_, "auto memo$ = take_memo<F$>(shared);", {leave, leave});
    write("const Column *column$ = column_of(tile, $);", {leave, instruction.column});
    write("Registers<F$> v$ = {};", {leave, leave});
    write("if (memo$.column != column$) {", {leave, leave});
    write("Registers<F@> v@ = {};");
    write("RowMask live = enter_dictionary<F@>(tile, column$, memo_entries(F$), v@);",
          {leave, leave});
}

/*
 * The loop of a semi or anti join ends at its exit. Any other has the rest of the pipeline in its
 * body, and there the rows without a match skip only the residual.
 */
void Generator::write_loop_head(const Instruction &instruction)
{
    bool ends_at_exit = hash_join_tests_existence(instruction.join_kind);
    std::string take = fill("take_next_matches(tile, $, v@, $, $)", {join(instruction), a_, b_});

    open_loop_ = &instruction;
    if (ends_at_exit)
        write("Registers<F@> v@ = {};");
    write("for (;;) {");
    write("if (!count_round(scan, rounds, $)) return false;", {instruction.join_kind});
    if (ends_at_exit)
        return write("if (!$) break;", {take});
    write("Registers<F@> v@ = {};");
    write("if ($) {", {take});
}

void Generator::write_accumulate(const Instruction &instruction)
{
    uint32_t kind = instruction.accumulator.kind;

    if (kind >= std::size(RUN_KIND_NAMES)) {
        source_.has_long_states = true;
        local_kinds_ |= 1 << kind;
        write_list(instruction);
        return write("accumulate_by_row(scan, tile, $, code[@].accumulator, $, $, list@);",
                     {kind, a_, b_});
    }

    const char *name = RUN_KIND_NAMES[kind];

    if (program_.sink.terminal == TERMINAL_TOTALS && totals_++ < MAX_TOTALS_IN_REGISTERS) {
        write(states_, "Run total@ = empty_run<$>();", {name});
        write("accumulate_total<$, F@>(tile, total@, $);", {name, a_});
        write(ending_, "publish_runs<$>(total@, scan.records.words + code[@].accumulator.offset);",
              {name});
        return;
    }
    local_kinds_ |= 1 << kind;
    uint32_t cell = source_.cells++;

    if (cell == 0)
        write("RowCells row_cells = find_cells(scan.records, tile, cells, $);", {b_});
    write(states_, "clear_cells<$>(scan.records, cells, $);", {name, cell});
    write("accumulate_in_cells<$, F@>(scan, tile, row_cells, $, code[@].accumulator, $, $);",
          {name, cell, a_, b_});
    write(ending_, "publish_cells<$>(scan.records, cells, $, code[@].accumulator);", {name, cell});
}

void Generator::write_instruction(const Instruction &instruction)
{
    Code code = instruction.code;

    if (instruction.result.low_slot != NO_SLOT && code != Code::EnterDictionary &&
        code != Code::LeaveDictionary && code != Code::NextMatch)
        write("Registers<F@> v@ = {};");

    /* `return` where rows stay live; `break` where the warp may have lost them all. */
    switch (code) {
    case Code::Column:
        return write("load_column<F@>(tile, column_of(tile, $), $, 0, v@);",
                     {instruction.column, instruction.step.shape});
    case Code::Position:
        return write(
            "load_column<F@>(tile, column_of(tile, $), SHAPE_WORD, tile.span->position_base, v@);",
            {instruction.column});
    case Code::RowNumber:
        return write("number_rows(scan, tile, v@);");
    case Code::Compute:
        return write_compute(instruction);
    case Code::Intern:
        return write("if (!intern_strings(scan, tile, v@, $)) return false;", {a_});
    case Code::EnterDictionary:
        return write_enter_dictionary(instruction);
    case Code::LeaveDictionary:
        write("leave_dictionary(tile, column@, live, memo@, v@, $);", {a_});
        write("}");
        return write("recall_entries(tile, column@, memo@, v@);");
    case Code::Filter:
        write("keep_true(tile, $);", {a_});
        break;
    case Code::Range:
        write("keep_range(tile, $, code[@].step);", {a_});
        break;
    case Code::ColumnRange:
        write("keep_column_range<F@>(tile, column_of(tile, $), code[@].step);",
              {instruction.column});
        break;
    case Code::Lookup:
        write_list(instruction);
        write("join_once(tile, $, v@, list@);", {join(instruction)});
        break;
    case Code::Probe:
        write_list(instruction);
        return write("start_loop(tile, $, v@, list@);", {join(instruction)});
    case Code::NextMatch:
        return write_loop_head(instruction);
    case Code::Accept:
        write("accept_matches(tile, $, $, $);", {join(instruction), a_, b_});
        if (hash_join_tests_existence(instruction.join_kind)) {
            write("}");
            return write_skip_if("!warp_any(tile.live)", *open_loop_);
        }
        return write("} else if (!warp_any(tile.live)) break;");
    case Code::Checkpoint:
        return write_skip_if("!begin_round(rounds)", instruction);
    case Code::FindGroups:
        write_list(instruction);
        write("RowMask found@ = find_stable_groups(scan, tile, v@, list@);");
        return write("if (!find_groups(scan, tile, v@, list@, found@)) return false;");
    case Code::Accumulate:
        return write_accumulate(instruction);
    case Code::TopKFilter:
        write_list(instruction);
        write("filter_by_boundary(scan, tile, list@);");
        break;
    case Code::Append:
        write_list(instruction);
        return write("if (!append_rows(scan, tile, list@)) return false;");
    case Code::Continue:
        return;
    }
    write_skip_if("!warp_any(tile.live)", instruction);
}

std::string Generator::assemble()
{
    Section kernel = {"", 0};

    /* Unless told that one block is enough, ptxas spills to make room for more. */
    write(kernel, "extern \"C\" __global__ void __launch_bounds__(BLOCK_THREADS, 1)");
    write(kernel, "$(const __grid_constant__ Scan scan) {", {KERNEL_NAME});
    write(kernel, "const Instruction *code = scan.instructions;");
    write(kernel, "int64_t *shared = shared_words;");
    kernel.text += memos_.text;
    write(kernel, "Tile tile = {nullptr, shared};");
    if (local_kinds_)
        write(kernel, "clear_local_records(scan.records, tile);");
    if (source_.cells)
        write(kernel, "Cells cells = cells_of_block(scan.records, tile, $);", {source_.cells});
    kernel.text += states_.text;
    write(kernel, "run_warp(scan, tile, [&](Rounds &rounds) {");
    kernel.text += tile_.text;
    write(kernel, "return true;");
    write(kernel, "});");
    /* This has the barrier that the cells need. */
    if (local_kinds_)
        write(kernel, "flush_local_records<$>(scan.records, tile);", {local_kinds_});
    kernel.text += ending_.text;
    write(kernel, "report_faults(scan, tile);");
    write(kernel, "}");
    return std::move(kernel.text);
}

KernelSource Generator::run()
{
    size_t outside_loops = tile_.depth;

    for (const Instruction &instruction : lowered_.instructions) {
        a_ = operand(instruction.a, "constant<A@>(code[@].a)");
        b_ = operand(instruction.b, "constant<B@>(code[@].b)");
        c_ = operand(instruction.c, "constant<C@>(code[@].c)");
        write_instruction(instruction);
        if (instruction.result.low_slot != NO_SLOT)
            writers_[instruction.result.low_slot] = at_;
        at_++;
    }
    while (tile_.depth > outside_loops)
        write("}");
    source_.body = assemble();
    return std::move(source_);
}

KernelSource generate_kernel(const Program &program, const Lowered &lowered)
{
    return Generator(program, lowered).run();
}

/* They are enumerators, since NVRTC would make variables of constants, and PTX has its own A7. */
std::string complete_source(const std::string &body, const Forms &forms)
{
    std::string source = "#include \"kernels/generated.cuh\"\n";

    for (size_t i = 0; i < forms.size(); i++) {
        size_t place = i % FORMS_PER_INSTRUCTION;

        source += place == 0 ? "enum : Form { " : ", ";
        source += "FABC"[place] + std::to_string(i / FORMS_PER_INSTRUCTION) + " = " +
                  std::to_string(forms[i]);
        source += place == FORMS_PER_INSTRUCTION - 1 ? " };\n" : "";
    }
    return source + body;
}
