#include "server/api/common/conversation/claude_tools.h"

#include <string.h>

#include "base/numeric.h"

struct claude_tool {
    const char *family; /* A type is this and a date... */
    const char *since;  /* ...of this day or later. */
    const char *description;
    const char *schema; /* JSON, with ' for ". */
};

#define TEXT(name) "'" name "':{'type':'string'}"
#define CHOICE(name, values) "'" name "':{'type':'string','enum':[" values "]}"
#define PAIR(name) \
    "'" name "':{'type':'array','items':{'type':'integer'},'minItems':2,'maxItems':2}"
#define COUNT(name) "'" name "':{'type':'integer','minimum':0}"
#define NEEDS(command, names) \
    "{'properties':{'command':{'enum':[" command "]}},'required':[" names "]}"
#define OBJECT(properties, required, more) \
    "{'type':'object','properties':{" properties "},'required':[" required "]" more "}"

/* clang-format off */
#define EDITING                                                                                  \
    "`view` shows a file with line numbers, or lists a directory; `view_range` is the first and " \
    "last line, where -1 is the end. `create` writes `file_text` to a file. `str_replace` puts "  \
    "`new_str` in place of `old_str`, which must occur exactly once. "
#define INSERTING(key) "`insert` adds `" key "` after line `insert_line`, where 0 is the start."
#define EDITS "'view','create','str_replace','insert'"
#define EDIT_PROPERTIES(commands, more)                                                     \
    CHOICE("command", commands) "," TEXT("path") "," PAIR("view_range") "," TEXT("file_text") \
    "," TEXT("old_str") "," TEXT("new_str") "," COUNT("insert_line") more
#define EDIT_NEEDS(by_path, inserted, more)                                                       \
    ",'anyOf':[" NEEDS(by_path, "'path'") "," NEEDS("'create'", "'path','file_text'") ","         \
    NEEDS("'str_replace'", "'path','old_str','new_str'") ","                                      \
    NEEDS("'insert'", "'path','insert_line','" inserted "'") more "]"

#define SCREEN                                                                                    \
    "Works a computer's screen, mouse and keyboard. `coordinate` is [x, y] in pixels. `text` is " \
    "what `type` types, or the keys that `key` presses, such as Return or ctrl+s."
#define ACTIONS                                                                              \
    "'screenshot','cursor_position','key','type','mouse_move','left_click','right_click'," \
    "'middle_click','double_click','left_click_drag'"

/* A family's newest comes first. */
static const claude_tool tools[] = {
    {"bash_", "",
     "Runs `command` in a bash shell that keeps its state between calls, and returns its output. "
     "`restart` alone starts the shell afresh.",
     OBJECT(TEXT("command") ",'restart':{'type':'boolean'}", "", ",'minProperties':1")},
    {"text_editor_", "20250728", "Views and edits files. " EDITING INSERTING("insert_text"),
     OBJECT(EDIT_PROPERTIES(EDITS, "," TEXT("insert_text")), "'command','path'",
            EDIT_NEEDS("'view'", "insert_text", ""))},
    {"text_editor_", "20250429", "Views and edits files. " EDITING INSERTING("new_str"),
     OBJECT(EDIT_PROPERTIES(EDITS, ""), "'command','path'", EDIT_NEEDS("'view'", "new_str", ""))},
    {"text_editor_", "",
     "Views and edits files. " EDITING INSERTING("new_str") " `undo_edit` takes back a file's last "
     "edit.",
     OBJECT(EDIT_PROPERTIES(EDITS ",'undo_edit'", ""), "'command','path'",
            EDIT_NEEDS("'view','undo_edit'", "new_str", ""))},
    {"memory_", "",
     "Keeps your notes between conversations, as files under /memories. Look there before you "
     "start a task. " EDITING INSERTING("insert_text") " `delete` removes a file or a directory, "
     "and `rename` moves `old_path` to `new_path`.",
     OBJECT(EDIT_PROPERTIES(EDITS ",'delete','rename'",
                            "," TEXT("insert_text") "," TEXT("old_path") "," TEXT("new_path")),
            "'command'",
            EDIT_NEEDS("'view','delete'", "insert_text",
                       "," NEEDS("'rename'", "'old_path','new_path'")))},
    {"computer_", "20250124",
     SCREEN " A drag goes from `start_coordinate` to `coordinate`. `hold_key` and `wait` last "
     "`duration` seconds.",
     OBJECT(CHOICE("action", ACTIONS ",'triple_click','left_mouse_down','left_mouse_up','scroll',"
                             "'hold_key','wait'") ","
            PAIR("coordinate") "," PAIR("start_coordinate") "," TEXT("text") ","
            CHOICE("scroll_direction", "'up','down','left','right'") "," COUNT("scroll_amount") ","
            COUNT("duration"), "'action'", "")},
    {"computer_", "", SCREEN " A click acts where the pointer is.",
     OBJECT(CHOICE("action", ACTIONS) "," PAIR("coordinate") "," TEXT("text"), "'action'", "")},
};
/* clang-format on */

const claude_tool *claude_tool_find(const char *type)
{
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        size_t length = strlen(tools[i].family);
        if (strncmp(type, tools[i].family, length) == 0 &&
            !type[length + strspn(type + length, "0123456789")] &&
            strcmp(type + length, tools[i].since) >= 0)
            return &tools[i];
    }
    return NULL;
}

bool claude_tool_offer(const claude_tool *typed, field item, chat_tool tool,
                       chat_conversation *conversation)
{
    int64_t width = 0, height = 0;
    if (!field_integer(field_member(&item, "display_width_px"), 0, INT32_MAX, &width) ||
        !field_integer(field_member(&item, "display_height_px"), 0, INT32_MAX, &height))
        return false;
    buffer text = {0};
    for (const char *at = typed->schema; *at; at++)
        buffer_append(&text, *at == '\'' ? "\"" : at, 1);
    tool.parameters = json_string_of(&text);
    buffer_truncate(&text, 0);
    buffer_append_string(&text, typed->description);
    if (width > 0)
        buffer_printf(&text, " The screen is %d by %d pixels.", (int)width, (int)height);
    tool.description = json_string_of(&text);
    bool ok = ((tool.parameters && tool.description) || error_no_memory(item.error)) &&
              chat_add_tool(conversation, &tool, item.error);
    json_object_put(tool.parameters);
    json_object_put(tool.description);
    buffer_free(&text);
    return ok;
}
