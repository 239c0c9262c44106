#include "server/api/embeddings/vectors.h"

#include <math.h>

#include "base/base64.h"
#include "base/elementary.h"
#include "base/json_writer.h"
#include "base/numeric.h"

#define LARGEST_SCALED 32760 /* llama-server's, which fits 16 bits. */
#define BYTE_OFFSET 128      /* From a signed byte to an unsigned one. */

bool vector_format_read(field at, vector_format *format)
{
    static const char *const names[] = {
        [VECTOR_FLOAT] = "float",   [VECTOR_INT8] = "int8",       [VECTOR_UINT8] = "uint8",
        [VECTOR_BINARY] = "binary", [VECTOR_UBINARY] = "ubinary", "base64"};
    size_t index = VECTOR_FLOAT;
    if (at.value && !field_one_of(at, names, COUNT_OF(names), &index))
        return false;
    if (index > VECTOR_UBINARY)
        format->in_base64 = true;
    else if (index != VECTOR_FLOAT)
        format->type = (vector_type)index;
    return true;
}

/* Above 0. The powers are of shares of the largest number, so that none overflows. */
static double length_by(double norm, const float *vector, size_t count)
{
    double largest = 0, sum = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(vector[i]));
    if (largest == 0 || norm == NORM_LARGEST)
        return largest == 0 ? 1 : largest / LARGEST_SCALED;
    for (size_t i = 0; i < count; i++)
        sum += pow_f64(fabsf(vector[i]) / largest, norm);
    return largest * pow_f64(sum, 1 / norm);
}

/* Floats are little-endian on every machine that baton runs on. */
static void write_floats(const embed_batch *batch, const float *vector, buffer *bytes, buffer *out)
{
    bool is_final = batch->norm < 0 || batch->norm == NORM_EUCLIDEAN;
    double length = is_final ? 1 : length_by(batch->norm, vector, batch->dimensions);
    for (size_t i = 0; i < batch->dimensions; i++) {
        float value = (float)(vector[i] / length);
        if (bytes)
            buffer_append(bytes, &value, sizeof value);
        else
            json_write_number(out, NULL, value);
    }
}

static int signs_pack(const float *values, size_t count)
{
    int byte = 0;
    for (size_t i = 0; i < 8; i++)
        byte = byte << 1 | (i < count && values[i] > 0);
    return byte;
}

static void write_bytes(const embed_batch *batch, const float *vector, vector_type type,
                        buffer *bytes, buffer *out)
{
    size_t count = batch->dimensions;
    bool packs = type == VECTOR_BINARY || type == VECTOR_UBINARY;
    double scale = INT8_MAX / length_by(NORM_EUCLIDEAN, vector, count);
    for (size_t i = 0; i < count; i += packs ? 8 : 1) {
        long value =
            packs ? signs_pack(vector + i, count - i) - BYTE_OFFSET : lround(vector[i] * scale);
        if (type == VECTOR_UINT8 || type == VECTOR_UBINARY)
            value += BYTE_OFFSET;
        if (bytes)
            buffer_append(bytes, &(uint8_t){(uint8_t)value}, 1);
        else
            json_write_integer(out, NULL, value);
    }
}

void vector_write(const embed_batch *batch, size_t number, vector_format format, const char *key,
                  buffer *out)
{
    const float *vector = batch->vectors + number * batch->dimensions;
    buffer bytes = {0}, text = {0};
    if (!format.in_base64)
        json_open_array(out, key);
    if (format.type == VECTOR_FLOAT)
        write_floats(batch, vector, format.in_base64 ? &bytes : NULL, out);
    else
        write_bytes(batch, vector, format.type, format.in_base64 ? &bytes : NULL, out);
    if (!format.in_base64) {
        json_close_array(out);
        return;
    }
    base64_encode(&text, bytes.bytes, bytes.length);
    json_write_string(out, key, buffer_string(&text));
    out->failed |= bytes.failed || text.failed;
    buffer_free(&bytes);
    buffer_free(&text);
}

void vectors_write(const embed_batch *batch, size_t first, size_t count, vector_format format,
                   const char *key, buffer *out)
{
    json_open_array(out, key);
    for (size_t number = first; number < first + count; number++)
        vector_write(batch, number, format, NULL, out);
    json_close_array(out);
}

size_t vectors_of_input(const embed_batch *batch, size_t index)
{
    bool is_pooled = batch->call->loaded->model.info->pooling != BATON_POOLING_NONE;
    return is_pooled ? 1 : batch->params.sizes[index].kept;
}
