// Escaping, and the look of the report.
#include "tuner/cli/html.h"

#include "core/error.h"
#include "core/text.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

static void put_text(FILE *page, const char *raw) {
    char printable[8192];
    vo_text spelled = VO_TEXT(printable);
    vo_append_printable(&spelled, raw);
    for (const char *text = printable; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
    }
}

void html(FILE *page, const char *format, ...) {
    va_list values;
    va_start(values, format);
    while (*format) {
        if (*format != '%' || *++format == '%') {
            fputc(*format++, page);
            continue;
        }
        char specification[16] = "%";
        const size_t length = strcspn(format, "sdfg") + 1;
        strncat(specification, format, length);
        format += length;
        if (format[-1] == 's') {
            put_text(page, va_arg(values, const char *));
        } else if (format[-1] == 'd') {
            fprintf(page, specification, va_arg(values, int));
        } else {
            const double value = va_arg(values, double);
            fprintf(page, isfinite(value) ? specification : "&ndash;", value);
        }
    }
    va_end(values);
}

// A long configuration may break after a comma.
void html_kernel(FILE *page, const char *variant, const char *config) {
    html(page, "<code>%s%s", variant, strcmp(config, "-") ? " " : "");
    char knobs[VO_MAX_MESSAGE];
    snprintf(knobs, sizeof knobs, "%s", strcmp(config, "-") ? config : "");
    for (char *rest = knobs; rest;) {
        const char *knob = strsep(&rest, ",");
        html(page, rest ? "%s,<wbr>" : "%s", knob);
    }
    html(page, "</code>");
}

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2128;--dim:#5b6570;--paper:#fff;--rule:#d8dde3;"
    "--bar:#b4c0cc;--best:#1a7f4b;--usual:#2f6fd0;--floor:#c2571a;--bad:#c22a2a}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ec;--dim:#9aa5b1;--paper:#15191e;"
    "--rule:#333b45;--bar:#4c5866;--best:#3fb877;--usual:#6ba3f5;--floor:#f0914f;--bad:#f27878}}\n"
    "body{font:14px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:80rem;margin:2rem auto;padding:0 1rem}\n"
    "h2{margin-top:2rem}h3{margin:0}h1,h2,h3,p,li,td{overflow-wrap:anywhere}a{color:var(--usual)}\n"
    "section{border-top:1px solid var(--rule);margin-top:1.5rem;padding-top:1rem;"
    "content-visibility:auto;contain-intrinsic-size:auto 28rem}\n"
    "p{margin:.3rem 0}small,th,summary,.dim{color:var(--dim)}summary{cursor:pointer}\n"
    "code{font:12.5px ui-monospace,monospace}.bad{color:var(--bad)}\n"
    "table{width:100%;min-width:56rem;table-layout:fixed;border-collapse:collapse}\n"
    ".scroll{overflow-x:auto}th{font-weight:500;text-align:left}td,th{padding:.1rem .4rem}\n"
    ".n{text-align:right;font-variant-numeric:tabular-nums;width:3.9rem}.wide{width:24%}\n"
    ".chart{position:relative}.chart b{display:block;height:.8rem;background:var(--bar)}\n"
    ".chart i{position:absolute;inset:0 auto;border-left:2px solid var(--usual)}\n"
    ".chart .floor{border-left:2px dashed var(--floor)}td.chart{padding:0}\n"
    ".chart .cut{mask-image:linear-gradient(90deg,#000 90%,transparent)}\n"
    ".usual b{background:var(--usual)}.best b{background:var(--best)}\n"
    ".key{border-left:.8rem solid;padding-left:.3rem;margin-right:1rem;white-space:nowrap}\n";

void html_head(FILE *page, const char *title) {
    html(page,
         "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
         "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
         "<link rel=\"icon\" href=\"data:,\">\n<title>visops: %s</title>\n",
         title);
    fprintf(page, "<style>\n%s</style>\n</head>\n<body>\n", style);
}
