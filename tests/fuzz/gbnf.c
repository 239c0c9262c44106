/* An input is a grammar in GBNF or Lark, which are told apart by their start. */
#include "fuzz/support/grammar_walk.h"

void target_open(void)
{
    grammar_walk_open();
}

void target_run(const char *bytes, size_t length)
{
    grammar_walk(&(baton_grammar){BATON_GRAMMAR_GBNF, bytes, length}, NULL);
}
