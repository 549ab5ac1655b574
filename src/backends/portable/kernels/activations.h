#ifndef WAYRA_KERNELS_ACTIVATIONS_H
#define WAYRA_KERNELS_ACTIVATIONS_H
#include "backends/portable/kernels/dialect.h"
BEGIN_DECLARATIONS

// The values of op::Unary::Kind.
FIXED(kUnarySilu, 0);
FIXED(kUnaryGelu, 1);
FIXED(kUnaryGeluErf, 2);
FIXED(kUnaryTanh, 3);
FIXED(kUnaryGeluQuick, 4);
FIXED(kUnaryRelu, 5);
FIXED(kUnaryLeakyRelu, 6);
FIXED(kUnaryElu, 7);
FIXED(kUnarySigmoid, 8);
FIXED(kUnaryHardsigmoid, 9);
FIXED(kUnaryHardswish, 10);
FIXED(kUnarySoftplus, 11);
FIXED(kUnaryExp, 12);
FIXED(kUnaryLog, 13);
FIXED(kUnarySin, 14);
FIXED(kUnaryCos, 15);
FIXED(kUnarySqr, 16);
FIXED(kUnarySqrt, 17);
FIXED(kUnaryAbs, 18);
FIXED(kUnaryNeg, 19);
FIXED(kUnarySgn, 20);
FIXED(kUnaryStep, 21);
FIXED(kUnaryScale, 22);
FIXED(kUnaryClamp, 23);
FIXED(kUnarySoftCap, 24);

// The values of op::Binary::Kind.
FIXED(kBinaryAdd, 0);
FIXED(kBinaryMul, 1);
FIXED(kBinarySub, 2);
FIXED(kBinaryDiv, 3);
FIXED(kBinaryClampedSwiglu, 4);

END_DECLARATIONS
#endif
