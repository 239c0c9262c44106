/* The size of a terminal. */
#pragma once

/* 0 if it is no terminal, or does not say. */
int terminal_columns(int descriptor);
