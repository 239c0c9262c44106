/* --help and the man page. */
#include "cli/commands/usage.h"

#include <math.h>

#include "cli/settings/flag.h"

enum {
    HELP_COLUMN = 32
};

static void append_spelling(const flag *row, buffer *out)
{
    if (row->short_name)
        buffer_printf(out, "-%s, ", row->short_name);
    buffer_printf(out, "--%s %s", row->name, row->placeholder ? row->placeholder : "");
    flag_append_choices(row, out);
}

static void append_meaning(const flag *row, buffer *out)
{
    cli_settings defaults;
    settings_init(&defaults);
    const void *field = (const char *)&defaults + row->offset;
    buffer_append_string(out, row->help);
    if (row->kind == FLAG_TEXT && *(const char *const *)field && **(const char *const *)field)
        buffer_printf(out, " [%s]", *(const char *const *)field);
    else if (row->kind == FLAG_CHOICE)
        buffer_printf(out, " [%s]", row->choices[*(const unsigned *)field]);
    else if (row->kind == FLAG_INTEGER)
        buffer_printf(out, " [%u]", *(const uint32_t *)field);
    else if (row->kind == FLAG_LIMIT)
        buffer_printf(out, " [%lld]", (long long)*(const int64_t *)field);
    else if (row->kind == FLAG_NUMBER && !isnan(*(const double *)field))
        buffer_printf(out, " [%g]", *(const double *)field / row->scale);
}

/* `heading` is NULL except for the first flag under one. */
typedef void flag_printer(const flag *row, const char *heading, const char *spelling,
                          const char *meaning, FILE *out);

static void print_flags(unsigned audience, flag_printer *print, FILE *out)
{
    const char *heading = NULL;
    for (const flag *row = flags; row->help; row++) {
        if (row->kind == FLAG_HEADING)
            heading = row->help;
        if (!(row->audience & audience))
            continue;
        buffer spelling = {0}, meaning = {0};
        append_spelling(row, &spelling);
        append_meaning(row, &meaning);
        print(row, heading, buffer_string(&spelling), buffer_string(&meaning), out);
        buffer_free(&spelling);
        buffer_free(&meaning);
        heading = NULL;
    }
}

/* ---- Help ---- */

void usage_print_commands(FILE *out)
{
    fputs("Usage: baton COMMAND [MODEL] [FLAGS]\n\n", out);
    for (const command *row = commands; row->name; row++)
        fprintf(out, "  %-11s %s\n", row->name, row->summary);
    fputs("\n'baton COMMAND --help' lists its flags; 'baton --version' prints the version.\n", out);
}

static void print_help_flag(const flag *row, const char *heading, const char *spelling,
                            const char *meaning, FILE *out)
{
    (void)row;
    if (heading)
        fprintf(out, "\n%s:\n", heading);
    fprintf(out, "  %-*s %s\n", HELP_COLUMN - 3, spelling, meaning);
}

void usage_print_command(const command *chosen, FILE *out)
{
    fprintf(out, "Usage: baton %s %s%s[FLAGS]\n\n%s.\n", chosen->name, chosen->words,
            chosen->words[0] ? " " : "", chosen->summary);
    if (strncmp(chosen->words, "[MODEL", strlen("[MODEL")) == 0)
        fputs("MODEL defaults to " DEFAULT_MODEL ".\n", out);
    print_flags(chosen->audience, print_help_flag, out);
    if (chosen->audience == FOR_SERVE)
        fputs(
            "\nIt also knows llama-server's flags and vLLM's usual ones; 'man baton' lists them.\n",
            out);
}

/* ---- The man page ---- */

static void print_roff(const char *before, const char *text, const char *after, FILE *out)
{
    fputs(before, out);
    for (; *text; text++)
        fputs(*text == '-' ? "\\-" : *text == '\\' ? "\\e" : (char[]){*text, '\0'}, out);
    fputs(after, out);
}

static void print_manual_flag(const flag *row, const char *heading, const char *spelling,
                              const char *meaning, FILE *out)
{
    if (heading)
        fprintf(out, ".SS %s\n", heading);
    print_roff(".TP\n\\fB", spelling, "\\fR\n", out);
    print_roff("\\&", meaning, "\n", out);
    const char *separator = "(for ";
    for (const command *at = commands; row->audience != FOR_ALL && at->name; at++) {
        if (!(row->audience & at->audience))
            continue;
        fprintf(out, "%s%s", separator, at->name);
        separator = ", ";
    }
    fputs(row->audience != FOR_ALL ? ")\n" : "", out);
}

static void print_manual_compat(const compat_flag *row, FILE *out)
{
    if (!row->spellings && !row->variable)
        return;
    print_roff(".TP\n\\fB", row->spellings ? row->spellings : "", "", out);
    if (row->negations)
        print_roff(row->spellings ? " " : "", row->negations, "", out);
    if (row->variable)
        fprintf(out, "%s$%s", row->spellings || row->negations ? " " : "", row->variable);
    fputs("\\fR\n", out);
    if (row->idle_values)
        print_roff("ignored at ", row->idle_values, ", and otherwise\n", out);
    if (row->refusal && row->form == COMPAT_SWITCH && !row->off_refusal)
        fputs("ignored if it is off, and otherwise\n", out);
    if (row->refusal)
        print_roff("refused: ", row->refusal, "\n", out);
    else if (row->off_refusal)
        print_roff("refused if it is off: ", row->off_refusal, "\n", out);
    else if (row->check)
        fputs("ignored, unless it would keep a GPU or a part of its memory free\n", out);
    else if (row->target)
        print_roff("sets \\-\\-", row->target, row->is_opposite ? " if it is off\n" : "\n", out);
    else
        fputs(row->translate ? "translated\n" : "ignored\n", out);
}

bool command_manual(const cli_settings *settings, baton_error *error)
{
    (void)settings;
    puts(".TH BATON 1 \"\" \"baton " BATON_VERSION "\"\n"
         ".SH NAME\nbaton \\- run and serve language models on your own machines\n"
         ".SH SYNOPSIS\n.B baton\n.I COMMAND\n.RI [ MODEL \"] [\" FLAGS ]\n"
         ".SH DESCRIPTION\n"
         "baton answers OpenAI, Anthropic and Ollama clients.\n"
         "MODEL is a GGUF file, a folder of safetensors, owner/repo[:quant][@revision] on the "
         "Hugging Face "
         "Hub, a URL there or of a GGUF file elsewhere, or the name of a model that Ollama has "
         "downloaded.");
    print_roff("It defaults to ", DEFAULT_MODEL, ".\n.SH COMMANDS\n", stdout);
    for (const command *row = commands; row->name; row++) {
        printf(".TP\n\\fB%s\\fR", row->name);
        print_roff(" ", row->words, "\n", stdout);
        print_roff("", row->summary, ".\n", stdout);
    }
    puts(".SH OPTIONS\nA value follows its flag after a space or '='. Defaults are in brackets.");
    print_flags(FOR_ALL, print_manual_flag, stdout);
    puts(".SH FLAGS OF OTHER SERVERS\n"
         "These flags and environment variables, most of them llama\\-server's or vLLM's, work "
         "with \\fBbaton serve\\fR. A flag wins over a variable.");
    for (const compat_flag *row = compat_flags; compat_exists(row); row++)
        print_manual_compat(row, stdout);
    puts(".PP\nAny other $" COMPAT_PREFIX "* is refused, but these are ignored:");
    for (const char *const *name = compat_idle_variables; *name; name++)
        print_roff("", *name, "\n", stdout);
    puts(".SH ENVIRONMENT\n"
         ".TP\n.B BATON_API_KEY\nThe keys that a server demands, or that is sent to one.\n"
         ".TP\n.B BATON_ADMIN_KEY\nThe keys that may also change a server.\n"
         ".TP\n.B BATON_CACHE_DIR\nHolds the KV cache on disk.\n"
         ".TP\n.B HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE\n"
         "As for Hugging Face's own tools, whose cache baton shares.\n"
         ".TP\n.B OLLAMA_MODELS\nOllama's store, which baton only reads.\n"
         ".SH OTHER PROGRAMS\n"
         "baton starts \\fBbaton\\-worker\\fR for stages on this machine, and "
         "\\fBbaton\\-stage\\fR for those on several. Neither is run by hand.\n"
         ".SH EXIT STATUS\n0 for success, 1 for a failure and 2 for a wrong command line.");
    return command_flush(error);
}
