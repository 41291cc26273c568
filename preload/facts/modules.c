#include "facts/modules.h"

#include "facts/process.h"
#include "trace/sys.h"
#include "trace/text.h"

#define CHUNK_BYTES (64 << 10)
#define STRING_BUCKETS 128
#define HEADER_SEARCH_PAGES 262144

struct module *modules;
static bool unloading;

static void *allocate(size_t size)
{
    static _Alignas(8) char first_chunk[CHUNK_BYTES];
    static char *chunk;
    static size_t used;
    size = (size + 7) & ~7UL;
    if (used + size > CHUNK_BYTES) {
        char *fresh = size <= CHUNK_BYTES ? memory_reserve(CHUNK_BYTES) : NULL;
        if (!fresh)
            return NULL;
        chunk = fresh;
        used = 0;
    }
    used += size;
    return (chunk ? chunk : first_chunk) + used - size;
}

const char *keep_string(const char *string)
{
    static struct kept {
        struct kept *next;
        char text[];
    } * buckets[STRING_BUCKETS];
    if (!string)
        return NULL;
    struct kept **bucket = &buckets[text_hash(0, string) % STRING_BUCKETS], *kept;
    for (kept = *bucket; kept; kept = kept->next) {
        if (equal(kept->text, string))
            return kept->text;
    }
    size_t size = strlen(string) + 1;
    if (!(kept = allocate(sizeof *kept + size)))
        return NULL;
    memcpy(kept->text, string, size);
    kept->next = *bucket;
    *bucket = kept;
    return kept->text;
}

const Elf64_Phdr *module_segment(const struct module *module, uint32_t type)
{
    for (size_t i = 0; i < module->segment_count; i++) {
        if (module->segments[i].p_type == type)
            return &module->segments[i];
    }
    return NULL;
}

/* Takes the program headers from an ELF header at `address`, if they describe this object. */
static bool read_segments(struct module *module, uintptr_t address)
{
    const Elf64_Ehdr *header = (const void *)address;
    if (!memory_readable(header, sizeof *header) || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    module->segments = (const void *)(address + header->e_phoff);
    module->segment_count = header->e_phnum;
    size_t size = header->e_phnum * sizeof(Elf64_Phdr);
    if (header->e_phoff + size > PAGE_BYTES && !memory_readable(module->segments, size))
        return false;
    const Elf64_Phdr *dynamic = module_segment(module, PT_DYNAMIC);
    return dynamic && module->base + dynamic->p_vaddr == (uintptr_t)module->dynamic;
}

static bool locate(struct module *module)
{
    /* The header is at the base, except in a program or library linked for a fixed address. */
    module->start = module->base;
    if (!read_segments(module, module->start)) {
        module->start = PAGE_START(module->map == first_link_map() ? process_program_headers() : module->dynamic);
        for (size_t pages = 0; !read_segments(module, module->start); module->start -= PAGE_BYTES) {
            if (!module->start || ++pages > HEADER_SEARCH_PAGES)
                return false;
        }
    }
    for (size_t i = 0; i < module->segment_count; i++) {
        const Elf64_Phdr *segment = &module->segments[i];
        if (segment->p_type == PT_LOAD)
            module->end = module->base + segment->p_vaddr + segment->p_memsz;
    }
    return true;
}

void modules_expect_unload(void)
{
    __atomic_store_n(&unloading, true, __ATOMIC_RELAXED);
}

void modules_sweep(void)
{
    if (!__atomic_load_n(&unloading, __ATOMIC_RELAXED))
        return;
    /* Only the kernel looks at the memory, since another thread may be unmapping it. */
    for (struct module *module = modules; module; module = module->next)
        module->loaded = module->loaded && memory_readable(module->dynamic, 1);
}

static bool keep_segments(struct module *module, const struct module *earlier)
{
    size_t size = module->segment_count * sizeof *module->segments;
    void *copy =
        earlier && earlier->segment_count == module->segment_count ? (void *)earlier->segments : allocate(size);
    if (copy)
        module->segments = memcpy(copy, module->segments, size);
    return copy != NULL;
}

static bool describes(const struct module *module, const struct link_map *map)
{
    return module->map == map && module->base == map->l_addr && module->dynamic == map->l_ld &&
           (module == modules || equal(module->name, map->l_name));
}

/* An object that is loaded again takes its old entry, so that a program can reload one for ever. */
static struct module *add(struct link_map *map)
{
    struct module fresh = {.map = map, .base = map->l_addr, .dynamic = map->l_ld, .loaded = true, .is_new = true};
    fresh.name = keep_string(modules ? map->l_name : process_executable());
    if (!fresh.name || !locate(&fresh))
        return NULL;
    fresh.soname = keep_string(dynamic_string(map, DT_SONAME));
    fresh.rpath = keep_string(dynamic_string(map, DT_RPATH));
    fresh.runpath = keep_string(dynamic_string(map, DT_RUNPATH));
    fresh.kind = modules ? library_kind(fresh.soname ? fresh.soname : fresh.name) : LIBRARY_OTHER;
    fresh.imports_nothing = !dynamic_entry(map, DT_JMPREL) && !dynamic_entry(map, DT_RELA);

    struct module **link = &modules;
    while (*link && (*link == modules || (*link)->name != fresh.name))
        link = &(*link)->next;
    struct module *module = *link ? *link : allocate(sizeof *module);
    if (!module || !keep_segments(&fresh, *link))
        return NULL;
    fresh.next = module->next;
    fresh.recorded = module->recorded;
    fresh.code_recorded = module->code_recorded;
    fresh.runtime_recorded = module->runtime_recorded;
    *module = fresh;
    return *link = module;
}

static void attribute_to_dlopen(struct module *module, const char *request, uintptr_t caller)
{
    if (!request || !equal(base_name(request), base_name(module->name)))
        return;
    module->requester = module_at(caller);
    module->requested_as = keep_string(request);
    module->by_dlopen = true;
}

static void attribute_to_dependent(struct module *module)
{
    for (struct module *other = modules; other && !module->requested_as; other = other->next) {
        const char *needed = other->is_new ? dynamic_needs(other->map, base_name(module->name)) : NULL;
        if (needed && other != module) {
            module->requester = other;
            module->requested_as = keep_string(needed);
        }
    }
}

/* Looks from `hint` on first, since our list mostly has the loader's order. */
static struct module *find(const struct link_map *map, struct module *hint)
{
    for (struct module *module = hint; module; module = module->next) {
        if (describes(module, map))
            return module;
    }
    for (struct module *module = modules; module != hint; module = module->next) {
        if (describes(module, map))
            return module;
    }
    return NULL;
}

bool modules_refresh(const char *request, uintptr_t caller)
{
    bool complete = true;
    struct module *hint = modules;
    __atomic_store_n(&unloading, false, __ATOMIC_RELAXED);
    for (struct module *module = modules; module; module = module->next) {
        module->is_new = !module->loaded; /* holds only if it is found again below */
        module->loaded = false;
    }
    for (struct link_map *map = first_link_map(); map; map = map->l_next) {
        struct module *module = find(map, hint);
        if (module)
            module->loaded = true;
        else if (map->l_ld)
            complete &= (module = add(map)) != NULL;
        hint = module ? module->next : hint;
    }
    for (struct module *module = modules; module; module = module->next)
        module->is_new &= module->loaded;
    for (struct module *module = modules; module; module = module->next) {
        if (module->is_new && !module->requested_as) {
            attribute_to_dlopen(module, request, caller);
            attribute_to_dependent(module);
        }
    }
    return complete;
}

struct module *modules_add_handle(struct link_map *map, const char *request, uintptr_t caller)
{
    struct module *module = find(map, modules);
    if (module)
        module->loaded = true;
    else if ((module = add(map)))
        attribute_to_dlopen(module, request, caller);
    return module;
}

struct module *module_at(uintptr_t address)
{
    for (struct module *module = modules; module; module = module->next) {
        if (module->loaded && address >= module->start && address < module->end)
            return module;
    }
    return NULL;
}

struct module *module_named(const char *name)
{
    for (struct module *module = modules; module; module = module->next) {
        bool matches = equal(module->name, name) || (module->soname && equal(module->soname, name)) ||
                       (module->requested_as && equal(module->requested_as, name));
        if (matches && module->loaded)
            return module;
    }
    return NULL;
}

struct module *module_of_kind(enum library_kind kind)
{
    struct module *module = modules;
    while (module && !(module->loaded && module->kind == kind))
        module = module->next;
    return module;
}
