#include "chat/template/named_templates.h"

#include <string.h>
#include <strings.h>

#include "base/numeric.h"

#define SPACE " \t\r\n"

/* Each argument but the first is a Jinja expression. `text` is the message's content, and
 * `opens` says whether it starts a round. What a format has no place for is refused, so that the
 * conversation is changed to suit. */
#define NO_PLACE "raise_exception('this format has no ' + role + ' messages')"
#define TRIMMED " | trim"
#define AS_GIVEN ""
#define BY_ROLE(filter, system, user, assistant, cue)                                  \
    "{% for message in messages %}{% set role = message.role %}"                       \
    "{% set text = message.content" filter " %}"                                       \
    "{% set opens = loop.first or messages[loop.index0 - 1].role == 'assistant' %}"    \
    "{% if role == 'system' %}{{ " system " }}{% elif role == 'user' %}{{ " user " }}" \
    "{% elif role == 'assistant' %}{{ " assistant " }}{% else %}{{ " NO_PLACE " }}"    \
    "{% endif %}{% endfor %}{{ " cue " if add_generation_prompt }}"
/* Every message has the same frame. These arguments are plain text, with Jinja's escapes. */
#define FRAMED(filter, before_role, after_role, after_text, cue)                             \
    "{% for message in messages %}{{ '" before_role "' + message.role + '" after_role "' + " \
    "message.content" filter " + '" after_text "' }}{% endfor %}"                            \
    "{{ '" cue "' if add_generation_prompt }}"

#define LLAMA2_OPEN(again) "('[INST] ' if loop.first else '" again "[INST] ' if opens else '') + "
#define LLAMA2(filter, again, system)                                                     \
    BY_ROLE(filter, LLAMA2_OPEN(again) "" system, LLAMA2_OPEN(again) "text + ' [/INST]'", \
            "text + '</s>'", "''")
#define LLAMA2_SYSTEM "'<<SYS>>\\n' + text + '\\n<</SYS>>\\n\\n'"
#define MISTRAL(open, close, answer)                                     \
    BY_ROLE(AS_GIVEN, "('" open "' if opens else '') + text + '\\n\\n'", \
            "('" open "' if opens else '') + text + '" close "'", answer " + '</s>'", "''")
#define MISTRAL7(gap)                                                         \
    BY_ROLE(AS_GIVEN, "'[SYSTEM_PROMPT]" gap "' + text + '[/SYSTEM_PROMPT]'", \
            "'[INST]" gap "' + text + '[/INST]'", "'" gap "' + text + '</s>'", "''")
#define VICUNA(system)                                                                       \
    BY_ROLE(AS_GIVEN, system, "'USER: ' + text + '\\n'", "'ASSISTANT: ' + text + '</s>\\n'", \
            "'ASSISTANT:'")
#define COMMAND_R(token) "'<|START_OF_TURN_TOKEN|><|" token "_TOKEN|>'"
#define COMMAND_R_TURN(token) COMMAND_R(token) " + text + '<|END_OF_TURN_TOKEN|>'"
#define DEEPSEEK_END "'<｜end▁of▁sentence｜>'"

/* clang-format off */
static const struct {
    const char *name;
    const char *source;
} templates[] = {
    {"chatml", FRAMED(AS_GIVEN, "<|im_start|>", "\\n", "<|im_end|>\\n",
                      "<|im_start|>assistant\\n")},
    {"command-r", BY_ROLE(TRIMMED, COMMAND_R_TURN("SYSTEM"), COMMAND_R_TURN("USER"),
                          COMMAND_R_TURN("CHATBOT"), COMMAND_R("CHATBOT"))},
    {"deepseek", BY_ROLE(AS_GIVEN, "text", "'### Instruction:\\n' + text + '\\n'",
                         "'### Response:\\n' + text + '\\n<|EOT|>\\n'", "'### Response:\\n'")},
    {"deepseek2", BY_ROLE(AS_GIVEN, "text + '\\n\\n'", "'User: ' + text + '\\n\\n'",
                          "'Assistant: ' + text + " DEEPSEEK_END, "'Assistant:'")},
    {"deepseek3", BY_ROLE(AS_GIVEN, "text + '\\n\\n'", "'<｜User｜>' + text",
                          "'<｜Assistant｜>' + text + " DEEPSEEK_END, "'<｜Assistant｜>'")},
    {"falcon3", FRAMED(AS_GIVEN, "<|", "|>\\n", "\\n", "<|assistant|>\\n")},
    {"gemma", BY_ROLE(TRIMMED, NO_PLACE, "'<start_of_turn>user\\n' + text + '<end_of_turn>\\n'",
                      "'<start_of_turn>model\\n' + text + '<end_of_turn>\\n'",
                      "'<start_of_turn>model\\n'")},
    {"granite", FRAMED(AS_GIVEN, "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\\n",
                       "<|start_of_role|>assistant<|end_of_role|>")},
    {"llama2", LLAMA2(AS_GIVEN, "", "text + '\\n'")},
    {"llama2-sys", LLAMA2(AS_GIVEN, "", LLAMA2_SYSTEM)},
    {"llama2-sys-bos", LLAMA2(AS_GIVEN, "<s>", LLAMA2_SYSTEM)},
    {"llama2-sys-strip", LLAMA2(TRIMMED, "", LLAMA2_SYSTEM)},
    {"llama3", FRAMED(TRIMMED, "<|start_header_id|>", "<|end_header_id|>\\n\\n", "<|eot_id|>",
                      "<|start_header_id|>assistant<|end_header_id|>\\n\\n")},
    {"llama4", FRAMED(TRIMMED, "<|header_start|>", "<|header_end|>\\n\\n", "<|eot|>",
                      "<|header_start|>assistant<|header_end|>\\n\\n")},
    {"mistral-v1", MISTRAL(" [INST] ", " [/INST]", "' ' + text")},
    {"mistral-v3", MISTRAL("[INST] ", "[/INST]", "' ' + text" TRIMMED)},
    {"mistral-v3-tekken", MISTRAL("[INST]", "[/INST]", "text")},
    {"mistral-v7", MISTRAL7(" ")},
    {"mistral-v7-tekken", MISTRAL7("")},
    {"openchat", BY_ROLE(AS_GIVEN, "text + '<|end_of_turn|>'",
                         "'GPT4 Correct User: ' + text + '<|end_of_turn|>'",
                         "'GPT4 Correct Assistant: ' + text + '<|end_of_turn|>'",
                         "'GPT4 Correct Assistant:'")},
    {"phi3", FRAMED(AS_GIVEN, "<|", "|>\\n", "<|end|>\\n", "<|assistant|>\\n")},
    {"phi4", FRAMED(AS_GIVEN, "<|im_start|>", "<|im_sep|>", "<|im_end|>",
                    "<|im_start|>assistant<|im_sep|>")},
    {"vicuna", VICUNA("text + '\\n\\n'")},
    {"vicuna-orca", VICUNA("'SYSTEM: ' + text + '\\n'")},
    {"zephyr", FRAMED(AS_GIVEN, "<|", "|>\\n", "<|endoftext|>\\n", "<|assistant|>\\n")},
};
/* clang-format on */

const char *named_template_find(const char *text)
{
    text += strspn(text, SPACE);
    size_t length = strcspn(text, SPACE);
    if (text[length + strspn(text + length, SPACE)])
        return NULL;
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        if (strncasecmp(templates[i].name, text, length) == 0 && !templates[i].name[length])
            return templates[i].source;
    }
    return NULL;
}

void named_templates_list(buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        buffer_printf(out, "%s%s", i ? ", " : "", templates[i].name);
}
