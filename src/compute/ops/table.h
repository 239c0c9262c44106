/* Every kind of op. A row NAME stands for the struct NAME_op and its NAME_declaration, which are in
 * this folder or below, and for a file in each backend's ops/. The build fails until all of them
 * exist. */
#pragma once

#include "compute/ops/attend.h"
#include "compute/ops/attend_depth.h"
#include "compute/ops/attend_whole.h"
#include "compute/ops/basis.h"
#include "compute/ops/carry.h"
#include "compute/ops/clip.h"
#include "compute/ops/combine.h"
#include "compute/ops/convolve.h"
#include "compute/ops/delta.h"
#include "compute/ops/embed.h"
#include "compute/ops/experts.h"
#include "compute/ops/gated.h"
#include "compute/ops/ngram.h"
#include "compute/ops/pool.h"
#include "compute/ops/project.h"
#include "compute/ops/project_heads.h"
#include "compute/ops/route.h"
#include "compute/ops/scan.h"
#include "compute/ops/sparse/compress.h"
#include "compute/ops/sparse/select.h"
#include "compute/ops/streams/collapse.h"
#include "compute/ops/streams/expand.h"
#include "compute/ops/unfold.h"

#define OP_TABLE(ROW)                    \
    ROW(OP_EMBED, embed)                 \
    ROW(OP_PROJECT, project)             \
    ROW(OP_GATED, gated)                 \
    ROW(OP_BASIS, basis)                 \
    ROW(OP_COMBINE, combine)             \
    ROW(OP_COLLAPSE, collapse)           \
    ROW(OP_EXPAND, expand)               \
    ROW(OP_COMPRESS, compress)           \
    ROW(OP_SELECT, select)               \
    ROW(OP_NGRAM, ngram)                 \
    ROW(OP_ATTEND, attend)               \
    ROW(OP_ATTEND_WHOLE, attend_whole)   \
    ROW(OP_ATTEND_DEPTH, attend_depth)   \
    ROW(OP_CLIP, clip)                   \
    ROW(OP_POOL, pool)                   \
    ROW(OP_ROUTE, route)                 \
    ROW(OP_EXPERTS, experts)             \
    ROW(OP_SCAN, scan)                   \
    ROW(OP_DELTA, delta)                 \
    ROW(OP_CONVOLVE, convolve)           \
    ROW(OP_PROJECT_HEADS, project_heads) \
    ROW(OP_CARRY, carry)                 \
    ROW(OP_UNFOLD, unfold)
