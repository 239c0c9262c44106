/* A folder's quantization_config. The tensors say how most of them are quantised, so this only
 * tells apart what they cannot, and refuses what they would hide. */
#include "base/numeric.h"
#include "base/text_list.h"
#include "model/source/source.h"

#define METHODS "awq,compressed-tensors,fp8,gptq,mlx,modelopt,modelopt_mixed,mxfp4,mxfp8"
#define PACKED_FORMATS                                                                    \
    "dense,float-quantized,int-quantized,naive-quantized,pack-quantized,mixed-precision," \
    "nvfp4-pack-quantized,mxfp4-pack-quantized,mxfp8-quantized"

/* Settings that may have only these values, wherever in the method's config they are. */
static const struct {
    const char *method;
    const char *key;
    const char *values;
} choices[] = {
    {"awq", "version", "gemm,GEMM"},
    {"awq", "format", "gemm"},
    {"awq", "checkpoint_format", "gemm"},
    {"awq", "bits", "4"},
    {"gptq", "format", "gptq,gptq_v2"},
    {"gptq", "checkpoint_format", "gptq,gptq_v2"},
    {"gptq", "is_marlin_format", "false"},
    {"gptq", "pack_dtype", "int32"},
    {"gptq", "bits", "2,3,4,8"},
    {"gptq", "rotation", ""},
    {"gptq", "adapter", ""},
    {"compressed-tensors", "format", PACKED_FORMATS},
    {"compressed-tensors", "transform_config", "{ }"},
    {"fp8", "fmt", "e4m3"},
    {"mlx", "mode", "affine,mxfp4,mxfp8,nvfp4"},
};

static bool is_listed(const char *list, const char *text)
{
    size_t length;
    for (const char *item; (item = list_next(&list, &length));) {
        if (length == strlen(text) && memcmp(item, text, length) == 0)
            return true;
    }
    return false;
}

/* Of a group or a tile. Those of a whole row are given as -1. */
static bool is_side(json_object *value)
{
    for (size_t i = 0; i < json_item_count(value); i++) {
        if (!is_side(json_object_array_get_idx(value, i)))
            return false;
    }
    int64_t side = json_object_get_int64(value);
    return side <= 0 || (side & (side - 1)) == 0;
}

static bool is_allowed(const char *method, const char *key, json_object *value)
{
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (strcmp(method, choices[i].method) == 0 && strcmp(key, choices[i].key) == 0)
            return is_listed(choices[i].values, json_object_get_string(value));
    }
    return !is_listed("group_size,weight_block_size,block_structure", key) || is_side(value);
}

/* Quantisers note under "meta" how they were run. */
static bool check_settings(source *files, json_object *settings)
{
    json_object_iter member;
    json_object_object_foreachC(settings, member)
    {
        if (!member.val || strcmp(member.key, "meta") == 0)
            continue;
        if (!is_allowed(files->quant_method, member.key, member.val))
            return source_fail(files, BATON_ERROR_UNSUPPORTED,
                               "its quantization_config (%s) sets %.60s to %.60s, which baton does "
                               "not run; get the unquantised model or a GGUF",
                               files->quant_method, member.key, json_object_get_string(member.val));
        if (json_object_is_type(member.val, json_type_object) && !check_settings(files, member.val))
            return false;
    }
    return true;
}

/* MLX names no method, and nor do some releases of ModelOpt. */
static const char *method_of(json_object *scheme)
{
    const char *method = json_member_string(scheme, "quant_method");
    if (method)
        return method;
    if (json_member(scheme, "quant_algo"))
        return "modelopt";
    return json_member(scheme, "bits") && json_member(scheme, "group_size") ? "mlx"
                                                                            : "no quant_method";
}

bool folder_source_check(source *files)
{
    json_object *scheme = json_member(files->settings, "quantization_config");
    if (!scheme)
        return true;
    const char *method = method_of(scheme);
    if (!is_listed(METHODS, method))
        return source_fail(files, BATON_ERROR_UNSUPPORTED,
                           "has a quantization_config (%.60s), which baton does not run; get the "
                           "unquantised model or a GGUF",
                           method);
    files->quant_method = method;
    if (!check_settings(files, scheme))
        return false;
    const char *format = json_member_string(scheme, "checkpoint_format");
    format = format ? format : json_member_string(scheme, "format");
    method = format && strcmp(method, "gptq") == 0 ? format : method;
    files->quant_method = source_need(files, arena_copy(&files->memory, method, strlen(method)));
    return !files->failed;
}
