/* Which threads get a core first. */
#pragma once

/* Lowers the priority of the calling thread, and of the threads that it then starts, by so many
 * steps of nice(). Where only a whole process has a priority, it does nothing. */
void thread_lower_priority(int steps);
