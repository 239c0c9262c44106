"""Templates in Ollama's language, and chats for them. tests/golden/ollama_prompts.json holds what
Ollama renders for each pair."""

HERMES = """\
{{- $asked := -1 }}
{{- range $i, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $asked = $i }}{{ end }}{{ end -}}
{{ if or .System .Tools }}<|im_start|>system
{{ .System }}{{ with .Tools }} Tools: {{ . }}{{ end }}<|im_end|>
{{ end }}
{{- range $i, $_ := .Messages }}
  {{- $last := eq (len (slice $.Messages $i)) 1 }}
  {{- if eq .Role "system" }}{{ continue }}{{ end -}}
<|im_start|>{{ .Role }}{{ with .ToolName }} {{ . }}{{ end }}
{{ if and .Thinking $.IsThinkSet (lt $i $asked) }}<think>{{ .Thinking }}</think>{{ end }}
  {{- if .Content }}{{ .Content }}
  {{- else }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}
  {{- end }}<|im_end|>
{{ if $last }}<|im_start|>assistant {{ $.Think }} {{ $.ThinkLevel }}
{{ end }}
{{- end }}"""

SCHEMAS = """\
{{ range .Tools }}{{ .Type }} {{ .Function.Name }}: {{ json .Function.Description }}
{{ with $p := .Function.Parameters }}{{ .Type }} {{ $p.Required }} {{ len .Properties }}
{{ range $name, $x := .Properties }}{{ $name }} {{ $x.Type }} {{ json $x.Type }} {{ len $x.Type }} \
{{ index $x.Type 0 }} {{ $x | toTypeScriptType }} {{ .Enum }} {{ .Description }} {{ .Items }}
{{ end }}{{ end }}{{ else }}no tools
{{ end }}{{ range .Messages }}{{ .Role }}: {{ .Content }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}
</tool_call>{{ end }}
{{ end }}{{ range .Messages }}{{ range .ToolCalls }}{{ .Function.Arguments.port }}
{{ range $key, $value := .Function.Arguments }}{{ $key }}={{ $value }};{{ end }}\
{{ end }}{{ end }}"""

LANGUAGE = r"""{{/* a "}}" in a comment */}} a  {{- /* trimmed */ -}}  b {{ -3 }} {{- 3 -}} é
{{ "q\"\\\t\u00e9}}" }}{{ `raw\n"
` }}{% if jinja %}{# stays text #} \n {{ true }} {{ not 0 }} {{ or "" 0 "z" }} {{ and 1 "" 2 }}
{{ print 1 2 "a" 3 "b" "c" true false }}|{{ println "a" 1 }}|{{ "x" | printf "%s-%d%%%q" "w" 4 }}
{{ len (printf "a%*s" 3 "") }} {{ eq 3 1 2 3 }} {{ ne "a" "b" }} {{ le 2 2 }} {{ gt "a" "b" }}
{{ $x := "outer" }}{{ if true }}{{ $x := "inner" }}{{ $x }}{{ end }} {{ $x }}
{{ if $y := 0 }}no{{ else if $z := 5 }}{{ $y }}{{ $z }}{{ $x = $z }}{{ else }}no{{ end }} {{ $x }}
{{ with "" }}no{{ else with "second" }}{{ . }}{{ end }} {{ slice "abcdef" 1 3 }} {{ .Think }}
{{ range $i, $m := slice .Messages 0 }}{{ if ge $i 1 }}{{ break }}{{ end }}{{ $i }}{{ else }}no{{ end }}
{{ (index .Messages 0).Role }} {{ .IsThinkSet }} {{ len
   .Messages }}{{ range $m := .Messages }} [{{ $m.Role }} {{ .Content }}]{{ end }}"""  # noqa: E501

TEMPLATES = {
    "legacy": "{{ if .System }}S: {{ .System }}\n{{ end }}{{ if .Prompt }}U: {{ .Prompt }}\n"
    "{{ end }}A: {{ .Response }}<|im_end|>\n",
    "legacy-open": "{{ .System }} [INST] {{ .Prompt }} [/INST]",
    "legacy-nested": "{{ with .System }}<{{ . }}>{{ end }}Q {{ .Prompt }}"
    "{{ if .Response }}!{{ end }}{{ if true }} A {{ .Response }} cut{{ end }} cut too",
    "hermes": HERMES,
    "schemas": SCHEMAS,
    "language": LANGUAGE,
}
WITH_TOOLS = ("hermes", "schemas")


def says(role, content, **more):
    return {"role": role, "content": content} | more


# In the order in which Ollama writes the keys.
PROPERTIES = {
    "days": {"type": ["integer", "null"]},
    "port": {"type": "string", "description": "Où?", "enum": ["Cork", "Brest"]},
    "rows": {"type": "array", "items": {"type": "number"}},
}
PARAMETERS = {"type": "object", "required": ["port"], "properties": PROPERTIES}
FUNCTION = {"name": "tide", "description": 'The "tide"', "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"days": 2, "more": {"a": [1.5, None, True]}, "port": "Cork"}
CALL = {"function": {"name": "tide", "arguments": ARGUMENTS}}
ROUND = [says("assistant", "", tool_calls=[CALL]), says("tool", "high", tool_name="tide")]
TURNS = [says("user", "One"), says("assistant", "Two", thinking="Hm"), says("user", "Three")]

# Bodies for /api/chat.
CHATS = {
    "one": {"messages": [says("user", 'Hé "{{ .System }}"\n')]},
    "system": {"messages": [says("system", "Be"), says("system", "brief"), *TURNS]},
    "repeated": {"messages": [TURNS[0], *TURNS[:2], says("assistant", "More"), TURNS[2]]},
    "unthinking": {"messages": TURNS, "think": False},
    "tools": {"messages": [TURNS[0], *ROUND], "tools": TOOLS},
}


def pairs():
    return [
        (template, chat)
        for template in TEMPLATES
        for chat in CHATS
        if chat != "tools" or template in WITH_TOOLS
    ]
