/* Recognising the listings that Python's import system makes of each folder on sys.path.
 *
 * It stats a new folder three times (for zipimport, the path hook and the finder's cache) and then lists it.
 * When the cache is out of date, it lists the folder again after one stat. This is followed even while
 * nothing is observed, since a fork server's children inherit its finders.
 * Threads that get in each other's way break the pattern, and the listing is then logged. */
#include "process.h"

enum { STATS_OF_A_NEW_FOLDER = 3, SLOTS = 4096, PROBES = 16 };

static uint64_t last_probed, *known_folders;
static unsigned streak;
static const void
    *listdir; /* Where os.listdir calls opendir. os.scandir, and so any glob, does it elsewhere. */

static uint64_t hash_name(const char *name) { return hash_bytes(0, name, length_of(name)) | 1ull << 63; }

void watch_for_import(const char *folder) {
    uint64_t hash = folder ? hash_name(folder) : 0;
    if (!hash && !LOAD(last_probed)) return; /* After a fork, the first write copies the page. */
    STORE(streak, hash == LOAD(last_probed) ? LOAD(streak) + 1 : 1);
    STORE(last_probed, hash);
}

bool is_listed_for_import(const char *folder, const void *caller) {
    uint64_t hash = hash_name(folder);
    unsigned stats = hash == LOAD(last_probed) ? LOAD(streak) : 0;
    bool is_first = stats >= STATS_OF_A_NEW_FOLDER;
    watch_for_import(NULL);

    /* Python's first listing is always an import's. */
    if (is_first && !LOAD(listdir) && is_defined("Py_Initialize")) {
        STORE(known_folders, map_memory(SLOTS * sizeof *known_folders));
        STORE(listdir, caller);
    }
    uint64_t *table = LOAD(known_folders);
    if (!stats || caller != LOAD(listdir) || !table) return false;
    for (size_t i = 0; i < PROBES; i++) {
        uint64_t *slot = &table[(hash + i) % SLOTS], held = LOAD(*slot);
        if (held == hash) return true;
        if (held) continue;
        if (is_first) STORE(*slot, hash);
        break;
    }
    return is_first;
}
