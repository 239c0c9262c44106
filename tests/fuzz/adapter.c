/* An input is a LoRA adapter, as model_files.h spells one: a PEFT folder, or adapter.gguf. The text
 * before its files picks one of the models that seeds/ writes, by its first byte. */
#include "base/file.h"
#include "fuzz/support/json_mutator.h"
#include "fuzz/support/model_files.h"
#include "fuzz/support/running.h"

static const char *const models[] = {"adapted-model", "adapted-model.gguf", "recurrent-model"};

void target_open(void)
{
    json_mutator_open("adapter");
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed)
{
    return json_mutate(bytes, length, capacity, seed);
}

/* An adapter may give logits that are no numbers, and so fail the request. */
static void generate(baton_engine *engine)
{
    static const baton_token prompt[] = {0, 200};
    baton_params params;
    baton_params_init(engine, &params);
    params.prompt = prompt;
    params.prompt_count = COUNT_OF(prompt);
    params.max_tokens = 2;
    params.adapters = &(baton_adapter_use){0, 1};
    params.adapter_count = 1;
    baton_request *request;
    require(baton_submit(engine, &params, &request, NULL) == BATON_OK);
    greedy_read(request, -1, &(greedy_reply){0});
}

void target_run(const char *bytes, size_t length)
{
    size_t choice = files_write(bytes, length) > 0 ? (uint8_t)bytes[0] % COUNT_OF(models) : 0;
    path_text model = data_path(models[choice]), file = scratch_path("adapter.gguf");
    path_text folder = scratch_path("");
    baton_options options = small_options(model.text);
    options.adapter_paths = &(const char *){file_exists(file.text) ? file.text : folder.text};
    options.adapter_count = 1;
    baton_engine *engine;
    baton_error error = {0};
    if (baton_open(&options, &engine, &error) != BATON_OK) {
        require_refusal(&error);
        return;
    }
    generate(engine);
    baton_close(engine);
}
