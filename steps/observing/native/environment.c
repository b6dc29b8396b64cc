#include "environment.h"

#include "loader.h"
#include "log.h"

#define PRELOAD "LD_PRELOAD="
#define SEPARATORS ": "

/* Of several, glibc's loader takes the last. */
static const char *preloads(char *const *environment) {
    const char *list = "", *value;
    for (; environment && *environment; environment++)
        if ((value = after(*environment, PRELOAD))) list = value;
    return list;
}

static bool is_ours(const char *item, size_t length) {
    return after(item, own_object()->name) == item + length;
}

static const char *next_item(const char *item, size_t length) { return item + length + (item[length] != 0); }

size_t room_to_amend(char *const *environment, bool preload) {
    const char *list = preloads(environment);
    bool present = false, last = false;
    for (const char *item = list; *item;) {
        size_t length = span_before(item, SEPARATORS);
        if (length) present |= last = is_ours(item, length);
        item = next_item(item, length);
    }
    if (preload ? last && variable(environment, "WF_SEEN=") : !present) return 0;
    return (count_of(environment) + 3) * sizeof(char *) + sizeof PRELOAD + length_of(list) + 2 +
           length_of(own_object()->name);
}

char **amend(void *room, char *const *environment, bool preload) {
    size_t count = count_of(environment);
    char **amended = room, **next = amended;
    for (size_t i = 0; i < count; i++)
        if (!after(environment[i], PRELOAD)) *next++ = environment[i];

    char *entry = (char *)(amended + count + 3), *start = append(entry, PRELOAD), *end = start;
    for (const char *item = preloads(environment); *item;) {
        size_t length = span_before(item, SEPARATORS);
        if (length && !is_ours(item, length)) end = append((char *)memcpy(end, item, length) + length, ":");
        item = next_item(item, length);
    }
    if (preload)
        append(end, own_object()->name);
    else if (end > start)
        end[-1] = 0;
    if (*start) *next++ = entry;

    const struct setting *now = setting();
    if (preload && now && !variable(environment, "WF_SEEN=")) *next++ = (char *)now->entry;
    *next = NULL;
    return amended;
}
