/* Which of the unfinished launches a kernel's fault came from. */
#pragma once

#include "rules/rules.h"

typedef LIST(const struct suspect *) suspects;

/* Those of the recorder's list; or, where no call returned the error, those of the last picture. */
suspects all_suspects(const struct process *process);

bool has_lost_launches(const struct process *process);
bool launched_graph(const struct process *process);

/* Lists them in the evidence, the likeliest first. */
void list_suspects(struct finding *finding, const struct process *process);

/* Places a finding at the line that made these launches, or lists their lines. `kernel` is NULL if only they name it.
 */
void blame_launches(struct finding *finding, const struct process *process, suspects launches, const char *kernel);
