// visops-tune: options, usage and the choice of command.
#include "tuner/cli/cli.h"

#include "core/files.h"
#include "tuner/stop.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

static const char usage[] =
    "usage: visops-tune COMMAND [OPTION]...\n"
    "\n"
    "  tune WORKLOAD... --db FILE     check and time every kernel for each line (- is stdin)\n"
    "      --only REGEX               only lines whose label or problem matches\n"
    "      --shard I/N                only every Nth problem; I runs from 1 to N, or from 0\n"
    "      --largest                  only each line's largest sizes, and not its other steps\n"
    "      --stored                   also the problems that the database holds for the device\n"
    "      --force                    also those that are up to date\n"
    "      --timeout SECONDS          for a kernel, the inputs or the reference (120)\n"
    "  list --db FILE                 the winners, with gain over the default and floors\n"
    "  explain 'LINE' [--db FILE]...  what select() picks, and why the others lost\n"
    "  merge --db OUT IN...           join databases; each problem's newest run stays\n"
    "  export --db FILE OUT           write a file to ship, with only the winners\n"
    "  check --db FILE [WORKLOAD...]  fail on damage, stale rows or lines that are not tuned\n"
    "  report --db FILE -o OUT.html   one page of charts (- is stdout); takes --only\n"
    "      WORKLOAD...                also each of these lines' time over its steps\n"
    "  ops                            the operators with their keys\n"
    "  devices                        the devices with their identity\n"
    "\n"
    "  --device cpu|cuda[:N]          for tune, explain and check (CUDA if there is one, else "
    "cpu)\n"
    "  --device cpu|cuda|TEXT         for list, export and report: the stored devices of that "
    "kind,\n"
    "                                 or with TEXT in their identity; check takes TEXT too\n"
    "  --threads N, --isa NAME        of the CPU (one a core; avx512, avx2 or portable)\n"
    "  --json                         results as JSON\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 done, 1 failed, 2 wrong usage.\n";

static const struct option options[] = {
    {"db", required_argument, NULL, 'b'},
    {"device", required_argument, NULL, 'd'},
    {"threads", required_argument, NULL, 't'},
    {"isa", required_argument, NULL, 'i'},
    {"only", required_argument, NULL, 'n'},
    {"shard", required_argument, NULL, 's'},
    {"output", required_argument, NULL, 'o'},
    {"stored", no_argument, NULL, 'r'},
    {"timeout", required_argument, NULL, 'w'},
    {"force", no_argument, NULL, 'f'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {"largest", no_argument, NULL, 'l'},
    {0},
};

typedef struct command {
    const char *name;
    int (*run)(const command_line *cli);
    const char *options; // their letters in the table above
    int least_arguments, most_arguments, least_databases, most_databases;
    const char *form;
} command;

static const command commands[] = {
    {"tune", command_tune, "bdtinsrlwfj", 0, INT_MAX, 1, 1, "tune WORKLOAD... --db FILE"},
    {"list", command_list, "bdj", 0, 0, 1, 1, "list --db FILE"},
    {"explain", command_explain, "bdtij", 1, 1, 0, MAX_DATABASES, "explain 'LINE' [--db FILE]..."},
    {"merge", command_merge, "bj", 1, INT_MAX, 1, 1, "merge --db OUT IN..."},
    {"export", command_export, "bdj", 1, 1, 1, 1, "export --db FILE OUT"},
    {"check", command_check, "bdtij", 0, INT_MAX, 1, MAX_DATABASES,
     "check --db FILE [WORKLOAD...]"},
    {"report", command_report, "bdno", 0, INT_MAX, 1, 1,
     "report --db FILE -o OUT.html [WORKLOAD...]"},
    {"ops", command_ops, "j", 0, 0, 0, 0, "ops"},
    {"devices", command_devices, "tij", 0, 0, 0, 0, "devices"},
};

static int take_pattern(const char *value, command_line *cli) {
    static regex_t regex;
    if (cli->only)
        return complain(EXIT_USAGE, "--only can be given once; join patterns with |");
    const int error = regcomp(&regex, value, REG_EXTENDED | REG_NOSUB);
    if (error) {
        char reason[128];
        regerror(error, &regex, reason, sizeof reason);
        return complain(EXIT_USAGE, "--only '%s': %s", value, reason);
    }
    cli->only = &regex;
    cli->only_text = value;
    return EXIT_DONE;
}

static int take_shard(const char *value, command_line *cli) {
    char copy[64], *count = copy;
    snprintf(copy, sizeof copy, "%s", value);
    if (!vo_parse_integer(strsep(&count, "/"), &cli->shard) || !count ||
        !vo_parse_integer(count, &cli->shards) || cli->shards < 1 || cli->shard < 0 ||
        cli->shard > cli->shards)
        return complain(EXIT_USAGE, "--shard %s: must be I/N, with I from 1 to N or from 0 to N-1",
                        value);
    return EXIT_DONE;
}

static int take_option(int letter, const char *value, command_line *cli) {
    static const char *databases[MAX_DATABASES];
    int64_t threads;
    switch (letter) {
    case 'b':
        if (cli->context.database_count == MAX_DATABASES)
            return complain(EXIT_USAGE, "--db can be given %d times at most", MAX_DATABASES);
        databases[cli->context.database_count++] = value;
        cli->context.databases = databases;
        break;
    case 'd':
        cli->context.device = value;
        break;
    case 't':
        if (!vo_parse_integer(value, &threads) || threads < 1 || threads > INT32_MAX)
            return complain(EXIT_USAGE, "--threads %s: must be a count above 0", value);
        cli->context.threads = (int32_t)threads;
        break;
    case 'i':
        cli->context.isa = value;
        break;
    case 'n':
        return take_pattern(value, cli);
    case 's':
        return take_shard(value, cli);
    case 'o':
        cli->output = value;
        break;
    case 'r':
        cli->stored = true;
        break;
    case 'l':
        cli->largest = true;
        break;
    case 'w':
        if (!vo_parse_real(value, &cli->timeout_seconds) || !(cli->timeout_seconds > 0))
            return complain(EXIT_USAGE, "--timeout %s: must be a number of seconds above 0", value);
        break;
    case 'f':
        cli->force = true;
        break;
    default:
        cli->json = true;
    }
    return EXIT_DONE;
}

// getopt's own messages would print the word raw. It has not moved past one like -xy yet.
static int refuse_option(int letter, const char *last_word) {
    if (letter == ':')
        return complain(EXIT_USAGE, "%s needs a value", last_word);
    if (!optopt)
        return complain(EXIT_USAGE, "unknown or ambiguous option '%s'; try --help", last_word);
    for (const struct option *option = options; option->name; option++)
        if (option->val == optopt && !strncmp(last_word, "--", 2) && strchr(last_word, '=') &&
            !strncmp(last_word + 2, option->name, strcspn(last_word + 2, "=")))
            return complain(EXIT_USAGE, "--%s takes no value", option->name);
    return complain(EXIT_USAGE, "unknown option '-%c'; try --help", optopt);
}

static int run_command(const char *name, const command_line *cli, const bool *given) {
    for (const command *c = commands; c < commands + VO_COUNT(commands); c++) {
        if (strcmp(c->name, name) != 0)
            continue;
        for (int i = 0; options[i].name; i++)
            if (given[options[i].val] && !strchr(c->options, options[i].val))
                return complain(EXIT_USAGE, "%s takes no --%s", name, options[i].name);
        const int databases = cli->context.database_count;
        if (cli->argument_count < c->least_arguments || cli->argument_count > c->most_arguments ||
            databases < c->least_databases || databases > c->most_databases)
            return complain(EXIT_USAGE, "usage: visops-tune %s", c->form);
        return c->run(cli);
    }
    return complain(EXIT_USAGE, "unknown command '%s'; try --help", name);
}

static int run(int count, char **words) {
    command_line cli = {
        .context = VISOPS_CONTEXT_OPTIONS_INIT, .shards = 1, .timeout_seconds = 120};
    cli.context.record = "";
    bool given[UCHAR_MAX + 1] = {false}; // by letter
    for (int letter; (letter = getopt_long(count, words, ":ho:", options, NULL)) != -1;) {
        if (letter == 'h' || letter == 'v') {
            fputs(letter == 'h' ? usage : "visops-tune " VISOPS_VERSION "\n", stdout);
            return EXIT_DONE;
        }
        if (letter == '?' || letter == ':')
            return refuse_option(letter, words[optind - 1]);
        if (take_option(letter, optarg, &cli) != EXIT_DONE)
            return EXIT_USAGE;
        given[letter] = true;
    }
    if (optind == count) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    cli.arguments = words + optind + 1;
    cli.argument_count = count - optind - 1;
    return run_command(words[optind], &cli, given);
}

int main(int count, char **words) {
    vo_reserve_standard_streams();
    exit_when_json_lacks_memory();
    signal(SIGXFSZ, SIG_IGN); // a limit on a file's size is then an error, as a full disk is
    int status = run(count, words);
    if (fflush(stdout) || ferror(stdout))
        status = complain(EXIT_FAILED, "cannot write the results: %s", strerror(errno));
    vo_pass_on_signal();
    return status;
}
