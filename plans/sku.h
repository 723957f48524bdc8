// A kernel's SKU.
#pragma once

#include "plans/candidates.h"

enum { VO_MAX_SKU_TEXT = 640 };

// The public struct with the strings that it points to, so it cannot be moved.
typedef struct vo_sku {
    visops_sku fields;
    char text[VO_MAX_SKU_TEXT];
    char configuration[VO_MAX_CONFIG_TEXT];
} vo_sku;

void vo_sku_describe(const vo_kernel *kernel, vo_sku *sku);
