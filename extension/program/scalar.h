/* The scalar expression interpreter: all the operations, and a switch that applies one step. */
#ifndef PROGRAM_SCALAR_H
#define PROGRAM_SCALAR_H

#include "program/scalar_array.h"
#include "program/scalar_decimal.h"
#include "program/scalar_float.h"
#include "program/scalar_text.h"
#include "program/scalar_time.h"
#include "program/scalar_word.h"

BOTH_ARMS unsigned operand_states(Operands in)
{
    return in.a.state | in.b.state | in.c.state;
}

#define apply_strict(operation, in)                                                                \
    (operand_states(in) ? value_absent(operand_states(in)) : operation(in))

typedef struct Signature {
    Shape result, a, b, c;
} Signature;

BOTH_ARMS Signature signature_make(Shape result, Shape a, Shape b, Shape c)
{
    Signature signature = {result, a, b, c};
    return signature;
}

#define SIGNATURE_CASE(name, result, a, b, c)                                                      \
    case OP_##name:                                                                                \
        return signature_make(SHAPE_##result, SHAPE_##a, SHAPE_##b, SHAPE_##c);
#define LENIENT_CASE(name, result, a, b, c)                                                        \
    case OP_##name:                                                                                \
        return op_##name(in);
#define STRICT_CASE(name, result, a, b, c)                                                         \
    case OP_##name:                                                                                \
        return apply_strict(op_##name, in);

BOTH_ARMS Signature operation_signature(unsigned operation)
{
    switch (operation) {
        ALL_OPERATIONS(SIGNATURE_CASE) /* NOLINT(bugprone-branch-clone) */
    default:
        return signature_make(SHAPE_NONE, SHAPE_NONE, SHAPE_NONE, SHAPE_NONE);
    }
}

BOTH_ARMS bool operation_is_input(unsigned operation)
{
    return operation < OP_CONSTANT;
}

BOTH_ARMS bool operation_is_strict(unsigned operation)
{
    return operation >= OP_BUILD_COLUMN || operation == OP_INTERN;
}

/* For any step but an input. */
BOTH_ARMS Value apply_operation(Operands in)
{
    switch (in.step->operation) {
        LENIENT_OPERATIONS(LENIENT_CASE)
        STRICT_OPERATIONS(STRICT_CASE)
    default:
        return value_absent(FAULT_UNFIT);
    }
}

#endif
