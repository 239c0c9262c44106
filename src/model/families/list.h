/* Every family, by its folder. A row NAME stands for NAME_family; the includer defines FAMILY. */

/* attention/: attention in every layer. */
FAMILY(llama)
FAMILY(mistral)
FAMILY(mixtral)
FAMILY(smolvlm)
FAMILY(qwen2)
FAMILY(qwen3)
FAMILY(qwen3_moe)
FAMILY(gemma2)
FAMILY(gemma3)
FAMILY(gemma4)
FAMILY(gemma4_unified)
FAMILY(gpt_oss)
FAMILY(phi3)
FAMILY(gpt2)
FAMILY(deepseek_v2)
FAMILY(deepseek_v3)
FAMILY(glm4_moe_lite)

/* hybrid/: some layers keep a recurrent state. */
FAMILY(qwen35)
FAMILY(qwen35_moe)
FAMILY(lfm2)
FAMILY(lfm2_moe)
FAMILY(lfm3)
FAMILY(granite)
FAMILY(granite_moe)
FAMILY(granite_hybrid)

/* encoder/: inputs are read both ways. */
FAMILY(bert)
FAMILY(roberta)
FAMILY(t5)
