/* Every family, by its folder. A row NAME stands for NAME_family; the includer defines FAMILY. */

/* attention/: attention in every layer. */
FAMILY(llama)
FAMILY(mistral)
FAMILY(mixtral)
FAMILY(smolvlm)
FAMILY(smollm3)
FAMILY(mistral3)
FAMILY(ministral3)
FAMILY(qwen2)
FAMILY(qwen3)
FAMILY(qwen3_moe)
FAMILY(gemma2)
FAMILY(gemma3)
FAMILY(embedding_gemma)
FAMILY(gemma4)
FAMILY(gemma4_unified)
FAMILY(muse_glimmer)
FAMILY(gpt_oss)
FAMILY(phi3)
FAMILY(gpt2)
FAMILY(deepseek_v2)
FAMILY(deepseek_v3)
FAMILY(glm4_moe_lite)

/* hybrid/: some layers keep a recurrent state. */
FAMILY(qwen35)
FAMILY(qwen35_moe)
FAMILY(glm5)
FAMILY(lfm2)
FAMILY(lfm2_moe)
FAMILY(lfm3)
FAMILY(inkling2_loop)
FAMILY(granite)
FAMILY(granite_moe)
FAMILY(granite_hybrid)

/* encoder/: inputs are read both ways. */
FAMILY(bert)
FAMILY(roberta)
FAMILY(distilbert)
FAMILY(mpnet)
FAMILY(nomic_bert)
FAMILY(modern_bert)
FAMILY(t5)

/* speech/: sound in, text out. */
FAMILY(whisper)
