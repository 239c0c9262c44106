#include "engine/request/constraint.h"

#include <pthread.h>
#include <stdlib.h>

static const token_index *index_get(const tokenizer *words, shared_token_index *shared)
{
    static pthread_mutex_t building = PTHREAD_MUTEX_INITIALIZER;
    if (!*shared) {
        pthread_mutex_lock(&building);
        if (!*shared)
            *shared = token_index_create(words);
        pthread_mutex_unlock(&building);
    }
    return *shared;
}

bool constraint_compile(constraint *own, const baton_params *params, const tokenizer *words,
                        shared_token_index *shared, baton_error *error)
{
    size_t count = params->batch_count * params->choices;
    own->cursors = calloc(count, sizeof *own->cursors);
    if (!own->cursors)
        return error_no_memory(error);
    if (params->grammar.kind == BATON_GRAMMAR_NONE)
        return true;
    const token_index *index = index_get(words, shared);
    if (!index)
        return error_no_memory(error);
    own->grammar = grammar_compile_while(params->monitor, &params->grammar, index, error);
    if (!own->grammar)
        return false;
    for (size_t choice = 0; choice < count; choice++) {
        baton_run prompt = params->batch[choice / params->choices];
        own->cursors[choice] = grammar_start(own->grammar, prompt.tokens[prompt.count - 1]);
    }
    /* The first mask is the dearest, and here it delays nobody else. */
    return grammar_mask(own->grammar, own->cursors[0], error) != NULL;
}

void constraint_free(constraint *own)
{
    grammar_free(own->grammar);
    free(own->cursors);
}
