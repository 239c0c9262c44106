/* baton completions: prints a script with which a shell completes commands, flags and models. */
#include "cli/commands/commands.h"
#include "cli/settings/flag.h"

#define LIST_MODELS "baton list --names 2>/dev/null"

static bool takes_path(const flag *row)
{
    static const char *const kinds[] = {"FILE", "DIR", "PATH", "MODEL", NULL};
    for (size_t i = 0; row->placeholder && kinds[i]; i++) {
        if (strcmp(row->placeholder, kinds[i]) == 0)
            return true;
    }
    return false;
}

static bool takes_model(const command *row)
{
    return strstr(row->words, "MODEL") != NULL;
}

static void print_choices(const flag *row)
{
    for (size_t i = 0; row->choices && row->choices[i]; i++)
        printf("%s%s", i ? " " : "", row->choices[i]);
}

/* For use between single quotes, and in zsh's brackets: what would end either is dropped. */
static void print_plain(const char *text)
{
    for (; *text; text++) {
        if (!strchr("'[]:\\", *text))
            putchar(*text);
    }
}

static void print_bash_command(const command *row)
{
    printf("    %s)\n        words='%s'\n", row->name, row->first_words ? row->first_words : "");
    if (takes_model(row))
        puts("        [[ $word == -* ]] || words=$(" LIST_MODELS ")");
    printf("        [[ $word == -* ]] && words='");
    for (const flag *item = flags; item->help; item++) {
        if (item->audience & row->audience)
            printf(" --%s", item->name);
    }
    puts("' ;;");
}

/* With no match, bash falls back to the names of files. */
static void print_bash(void)
{
    printf("_baton() {\n    local word=$2 words\n    case ${COMP_WORDS[1]} in\n");
    for (const command *row = commands; row->name; row++)
        print_bash_command(row);
    puts("    esac\n    case $3 in");
    for (const flag *row = flags; row->help; row++) {
        if (!row->name || row->kind == FLAG_SWITCH || row->kind == FLAG_WORD)
            continue;
        printf("    --%s%s%s) words='", row->name, row->short_name ? "|-" : "",
               row->short_name ? row->short_name : "");
        print_choices(row);
        puts("' ;;");
    }
    printf("    esac\n    ((COMP_CWORD == 1)) && words='");
    for (const command *row = commands; row->name; row++)
        printf(" %s", row->name);
    puts("'\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\n"
         "complete -o default -F _baton baton");
}

static void print_zsh_command(const command *row)
{
    printf("%s) _arguments \\\n", row->name);
    for (const flag *item = flags; item->help; item++) {
        if (!(item->audience & row->audience))
            continue;
        if (item->short_name)
            printf("    {-%s,--%s}'[", item->short_name, item->name);
        else
            printf("    '--%s[", item->name);
        print_plain(item->help);
        printf("]%s%s", item->kind == FLAG_SWITCH ? "" : ":value:",
               item->choices      ? "("
               : takes_path(item) ? "_files"
                                  : "");
        print_choices(item);
        printf("%s' \\\n", item->choices ? ")" : "");
    }
    if (takes_model(row))
        puts("    '*:model:{compadd -- ${(f)\"$(" LIST_MODELS ")\"}; _files}' ;;");
    else
        printf("    '*:word:(%s)' ;;\n", row->first_words ? row->first_words : "");
}

static void print_zsh(void)
{
    puts("#compdef baton\nif ((CURRENT == 2)); then\n    local -a known=(");
    for (const command *row = commands; row->name; row++) {
        printf("        '%s:", row->name);
        print_plain(row->summary);
        puts("'");
    }
    puts("    )\n    _describe command known\n    return\nfi\n"
         "shift words\n((CURRENT--))\ncase $words[1] in");
    for (const command *row = commands; row->name; row++)
        print_zsh_command(row);
    puts("esac");
}

static void print_fish_flag(const command *row, const flag *item)
{
    printf("complete -c baton -n '__fish_seen_subcommand_from %s' -l %s", row->name, item->name);
    if (item->short_name)
        printf(" -o %s", item->short_name);
    if (item->kind != FLAG_SWITCH) {
        printf(takes_path(item) ? " -r -a '" : " -x -a '");
        print_choices(item);
        putchar('\'');
    }
    printf(" -d '");
    print_plain(item->help);
    puts("'");
}

static void print_fish(void)
{
    for (const command *row = commands; row->name; row++) {
        printf("complete -c baton -n __fish_use_subcommand -f -a %s -d '", row->name);
        print_plain(row->summary);
        printf("'\ncomplete -c baton -n '__fish_seen_subcommand_from %s' ", row->name);
        if (takes_model(row))
            puts("-a '(" LIST_MODELS ")'");
        else
            printf("-f -a '%s'\n", row->first_words ? row->first_words : "");
        for (const flag *item = flags; item->help; item++) {
            if (item->audience & row->audience)
                print_fish_flag(row, item);
        }
    }
}

bool command_completions(const cli_settings *settings, baton_error *error)
{
    const char *shell = settings->words[0];
    (strcmp(shell, "bash") == 0  ? print_bash
     : strcmp(shell, "zsh") == 0 ? print_zsh
                                 : print_fish)();
    return command_flush(error);
}
