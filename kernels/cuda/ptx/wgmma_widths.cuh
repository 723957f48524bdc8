// The accumulator's registers for each N that wgmma has. Inline PTX can name them only one by one,
// so VO_N<N> applies a macro to the operand numbers of each 8 columns, which start at 7.
#pragma once

// clang-format off
#define VO_EACH_N(X) \
    X(8) X(16) X(24) X(32) X(40) X(48) X(56) X(64) X(72) X(80) X(88) \
    X(96) X(104) X(112) X(120) X(128) X(136) X(144) X(152) X(160) X(168) X(176) \
    X(184) X(192) X(200) X(208) X(216) X(224) X(232) X(240) X(248) X(256)

#define VO_N8(first, next) first(7, 8, 9, 10)
#define VO_N16(first, next) VO_N8(first, next) next(11, 12, 13, 14)
#define VO_N24(first, next) VO_N16(first, next) next(15, 16, 17, 18)
#define VO_N32(first, next) VO_N24(first, next) next(19, 20, 21, 22)
#define VO_N40(first, next) VO_N32(first, next) next(23, 24, 25, 26)
#define VO_N48(first, next) VO_N40(first, next) next(27, 28, 29, 30)
#define VO_N56(first, next) VO_N48(first, next) next(31, 32, 33, 34)
#define VO_N64(first, next) VO_N56(first, next) next(35, 36, 37, 38)
#define VO_N72(first, next) VO_N64(first, next) next(39, 40, 41, 42)
#define VO_N80(first, next) VO_N72(first, next) next(43, 44, 45, 46)
#define VO_N88(first, next) VO_N80(first, next) next(47, 48, 49, 50)
#define VO_N96(first, next) VO_N88(first, next) next(51, 52, 53, 54)
#define VO_N104(first, next) VO_N96(first, next) next(55, 56, 57, 58)
#define VO_N112(first, next) VO_N104(first, next) next(59, 60, 61, 62)
#define VO_N120(first, next) VO_N112(first, next) next(63, 64, 65, 66)
#define VO_N128(first, next) VO_N120(first, next) next(67, 68, 69, 70)
#define VO_N136(first, next) VO_N128(first, next) next(71, 72, 73, 74)
#define VO_N144(first, next) VO_N136(first, next) next(75, 76, 77, 78)
#define VO_N152(first, next) VO_N144(first, next) next(79, 80, 81, 82)
#define VO_N160(first, next) VO_N152(first, next) next(83, 84, 85, 86)
#define VO_N168(first, next) VO_N160(first, next) next(87, 88, 89, 90)
#define VO_N176(first, next) VO_N168(first, next) next(91, 92, 93, 94)
#define VO_N184(first, next) VO_N176(first, next) next(95, 96, 97, 98)
#define VO_N192(first, next) VO_N184(first, next) next(99, 100, 101, 102)
#define VO_N200(first, next) VO_N192(first, next) next(103, 104, 105, 106)
#define VO_N208(first, next) VO_N200(first, next) next(107, 108, 109, 110)
#define VO_N216(first, next) VO_N208(first, next) next(111, 112, 113, 114)
#define VO_N224(first, next) VO_N216(first, next) next(115, 116, 117, 118)
#define VO_N232(first, next) VO_N224(first, next) next(119, 120, 121, 122)
#define VO_N240(first, next) VO_N232(first, next) next(123, 124, 125, 126)
#define VO_N248(first, next) VO_N240(first, next) next(127, 128, 129, 130)
#define VO_N256(first, next) VO_N248(first, next) next(131, 132, 133, 134)
// clang-format on
