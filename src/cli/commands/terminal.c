#include "cli/commands/terminal.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/socket.h"

#define BLOCK_MARK "\"\"\""
#define HISTORY_LINES 1000

static const char help[] = "/clear          start a new conversation\n"
                           "/system [TEXT]  set or remove the system message\n"
                           "/image FILE     show an image with the next message\n"
                           "/bye            leave; so does Ctrl-D\n" BLOCK_MARK
                           "             begin and end a message of several lines\n"
                           "Ctrl-C stops a reply, or drops the line that is being typed.\n";

/* A signal handler and libedit's prompt take no argument of ours. */
static volatile sig_atomic_t interrupted;
static volatile sig_atomic_t interrupt_socket = -1;
static const char *prompt_text;

static void on_interrupt(int signal_number)
{
    (void)signal_number;
    int saved = errno;
    interrupted = 1;
    shutdown(interrupt_socket, SHUT_WR);
    errno = saved;
}

static const char *prompt(EditLine *editor)
{
    (void)editor;
    return prompt_text;
}

/* ---- Reading a message ---- */

typedef enum {
    READ_MESSAGE,
    READ_DROPPED,
    READ_END,
} read_result;

/* The lines of a paste arrive faster than anybody types. */
static bool more_is_waiting(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, 10) > 0 && !(input.revents & POLLHUP);
}

static bool take_block_marks(buffer *text)
{
    size_t mark = strlen(BLOCK_MARK);
    if (text->length < 2 * mark || strcmp(text->bytes + text->length - mark, BLOCK_MARK) != 0)
        return false;
    size_t start = mark + (text->bytes[mark] == '\n'), end = text->length - mark;
    end -= end > start && text->bytes[end - 1] == '\n';
    memmove(text->bytes, text->bytes + start, end - start);
    buffer_truncate(text, end - start);
    return true;
}

static read_result read_message(EditLine *editor, buffer *text)
{
    buffer_truncate(text, 0);
    for (prompt_text = "> ";; prompt_text = ". ") {
        int count;
        interrupted = 0;
        const char *line = el_gets(editor, &count);
        if (!line)
            return interrupted ? READ_DROPPED : READ_END;
        buffer_append(text, line, strcspn(line, "\r\n"));
        bool in_block = strncmp(buffer_string(text), BLOCK_MARK, strlen(BLOCK_MARK)) == 0;
        if (in_block ? take_block_marks(text) : !more_is_waiting())
            return READ_MESSAGE;
        buffer_append_byte(text, '\n');
    }
}

/* ---- Acting on it ---- */

static void say(local_chat *conversation, const buffer *text)
{
    int ends[2] = {-1, -1};
    baton_error error = {0};
    if (!socket_open_pair(ends)) {
        log_line(LOG_ERROR, "cannot make a socket: %s", strerror(errno));
        return;
    }
    conversation->interrupt = ends[0];
    interrupt_socket = ends[1];
    if (!local_chat_say(conversation, text, &error))
        log_line(LOG_ERROR, "%s%s", error.message,
                 error.status == BATON_ERROR_CONTEXT ? " /clear starts a new conversation." : "");
    interrupt_socket = -1;
    close(ends[0]);
    close(ends[1]);
    putchar('\n');
}

static void attach(local_chat *conversation, const char *path)
{
    baton_error error = {0};
    if (local_chat_attach(conversation, path, &error))
        puts("The image goes with your next message.\n");
    else
        log_line(LOG_ERROR, "%s", error.message);
}

/* What follows the command, or NULL if the text is not that command. */
static const char *after_command(const buffer *text, const char *name)
{
    const char *rest = text->bytes + strcspn(text->bytes, " \n");
    bool matches = (size_t)(rest - text->bytes) == strlen(name) &&
                   strncmp(text->bytes, name, strlen(name)) == 0;
    return matches ? rest + strspn(rest, " \n") : NULL;
}

/* False to leave. A message may begin with a slash, as a path does, if it is more than a word. */
static bool act(local_chat *conversation, const buffer *text)
{
    const char *system = after_command(text, "/system"), *image = after_command(text, "/image");
    if (after_command(text, "/bye") || after_command(text, "/exit"))
        return false;
    if (after_command(text, "/clear")) {
        local_chat_clear(conversation);
        puts("The conversation is cleared.\n");
    } else if (system) {
        buffer_truncate(&conversation->system, 0);
        buffer_append_string(&conversation->system, system);
        bool has_own = conversation->loaded->model.options.preamble.system != NULL;
        printf("The system message is %s.\n\n", *system   ? "set"
                                                : has_own ? "the Modelfile's"
                                                          : "removed");
    } else if (image && *image) {
        attach(conversation, image);
    } else if (text->bytes[0] == '/' && !strpbrk(text->bytes, " \n")) {
        puts(help);
    } else {
        say(conversation, text);
    }
    return true;
}

static void converse(local_chat *conversation, EditLine *editor, History *lines)
{
    HistEvent event;
    history(lines, &event, H_SETSIZE, HISTORY_LINES);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_HIST, history, lines);
    el_set(editor, EL_SIGNAL, 1);
    el_source(editor, NULL);
    printf("%s is ready. /help lists the commands.\n\n", conversation->loaded->model_name);
    buffer text = {0};
    for (read_result result; (result = read_message(editor, &text)) != READ_END;) {
        if (result == READ_DROPPED)
            puts("\nUse Ctrl-D or /bye to leave.");
        if (result == READ_DROPPED || !buffer_string(&text)[strspn(buffer_string(&text), " \t\n")])
            continue;
        history(lines, &event, H_ENTER, text.bytes);
        if (!act(conversation, &text))
            break;
    }
    putchar('\n');
    buffer_free(&text);
}

bool terminal_converse(local_chat *conversation, baton_error *error)
{
    /* In the C locale, libedit would drop every byte that is not ASCII. */
    const char *locale = setlocale(LC_CTYPE, "");
    if (!locale || strcmp(locale, "C") == 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    EditLine *editor = el_init("baton", stdin, stdout, stderr);
    History *lines = history_init();
    if (editor && lines)
        converse(conversation, editor, lines);
    if (lines)
        history_end(lines);
    if (editor)
        el_end(editor);
    return (editor && lines) || error_no_memory(error);
}
