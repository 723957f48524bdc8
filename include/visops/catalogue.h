/* The operators, their operands and their keys, for bindings and tools. It needs no context, and
 * what it returns lasts while the library is loaded. */
#ifndef VISOPS_CATALOGUE_H
#define VISOPS_CATALOGUE_H

#include "visops/plan.h"

typedef struct visops_operator_info {
    uint64_t struct_size;
    const char *name;
    const char *category;
    const char *summary;
} visops_operator_info;

typedef struct visops_operand_info {
    uint64_t struct_size;
    const char *name;
    const char *switched_by;  /* the key that switches it on, or NULL if every problem has it */
    int64_t switched_from;    /* the least value of that key that does */
    visops_role role;         /* never VISOPS_UNUSED */
    int32_t optional;         /* 1 if a call may leave it NULL although the problem has it */
    const char *stored_as[2]; /* its name within a checkpoint's module, in up to two spellings */
    int32_t joins;            /* 1 if it goes by the outputs, so that modules' can be stacked */
    int32_t reserved;
} visops_operand_info;

typedef struct visops_key_info {
    uint64_t struct_size;
    const char *name;
    const char *help;
    const char *allowed;       /* for people, such as "one of nchw, nhwc" */
    const char *default_value; /* as a line would spell it; NULL if it is required or follows */
    const char *follows;       /* the key whose value is its default, or NULL */
    int32_t required;          /* 1 if it has no default */
    int32_t from_tensors;      /* 1 if visops_select_for can take it from the tensors */
    int32_t affects_speed;     /* 0 if one tuning serves all its values */
    int32_t reserved;
} visops_key_info;

/* Each gives NULL past the last, and for a name that is no operator's. */
VISOPS_API const visops_operator_info *visops_catalogue_operator(int32_t index);
/* In the order of visops_args. */
VISOPS_API const visops_operand_info *visops_catalogue_operand(const char *op, int32_t index);
/* In the order of a canonical line, which ends with `math` and `deterministic`. */
VISOPS_API const visops_key_info *visops_catalogue_key(const char *op, int32_t index);

#endif
