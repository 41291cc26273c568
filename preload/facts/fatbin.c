#include "facts/fatbin.h"

#include "trace/text.h"

#include <elf.h>

#define FATBIN_MAGIC 0xba55ed50
#define WRAPPER_MAGIC 0x466243b1
#define ENTRIES_MAX 256
#define ENTRY_PTX 1
#define ENTRY_CUBIN 2
#define FLAG_ARCH_SPECIFIC 0x100000
#define FLAG_FAMILY_SPECIFIC 0x200000
#define MACHINE_CUDA 190

struct fatbin_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
};

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t compressed_size, options_offset;
    uint16_t minor, major;
    uint32_t arch, name_offset, name_size;
    uint64_t flags;
};

struct fatbin_wrapper {
    uint32_t magic, version;
    const void *fatbin;
};

static void add_target(struct image *image, struct code_target target)
{
    for (size_t i = 0; i < image->count; i++) {
        if (memcmp(&image->targets[i], &target, sizeof target) == 0)
            return;
    }
    if (image->count < IMAGE_TARGETS_MAX)
        image->targets[image->count++] = target;
    else
        image->partial = true;
}

static struct code_target target_of(const struct fatbin_entry *entry)
{
    struct code_target target = {.arch = (uint16_t)entry->arch, .kind = entry->kind == ENTRY_CUBIN ? 'c' : 'o'};
    if (entry->flags & (FLAG_ARCH_SPECIFIC | FLAG_FAMILY_SPECIFIC))
        target.variant = entry->flags & FLAG_ARCH_SPECIFIC ? 'a' : 'f';
    if (entry->kind == ENTRY_CUBIN)
        target.cubin_abi = entry->minor;
    if (entry->kind == ENTRY_PTX) {
        target.kind = 'p';
        target.ptx_major = (uint8_t)entry->major;
        target.ptx_minor = (uint8_t)entry->minor;
    }
    return target;
}

uint64_t fatbin_read(const struct source *source, uint64_t offset, struct image *image)
{
    struct fatbin_header header;
    struct fatbin_entry entry;
    memset(image, 0, sizeof *image);
    if (!source_read(source, offset, &header, sizeof header) || header.magic != FATBIN_MAGIC ||
        header.header_size < sizeof header || header.size > source->size || header.size > INT64_MAX)
        return 0;
    uint64_t at = 0;
    for (int i = 0; i < ENTRIES_MAX && at < header.size; i++, at += entry.header_size + entry.size) {
        if (!source_read(source, offset + header.header_size + at, &entry, sizeof entry) ||
            entry.header_size < sizeof entry || entry.size > header.size)
            break;
        add_target(image, target_of(&entry));
    }
    image->partial |= at < header.size;
    return header.header_size + header.size;
}

static bool cubin_read(const struct source *source, struct image *image)
{
    Elf64_Ehdr header;
    if (!source_read(source, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_machine != MACHINE_CUDA)
        return false;
    /* Version 8 of the cubin ABI moved the architecture up a byte. */
    unsigned shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
    add_target(image, (struct code_target){.arch = (header.e_flags >> shift) & 0xff,
                                           .kind = 'c',
                                           .cubin_abi = header.e_ident[EI_ABIVERSION]});
    return true;
}

static bool ptx_read(const struct source *source, struct image *image)
{
    char text[2048];
    source_string(source, 0, text, sizeof text);
    const char *version = strstr(text, ".version"), *arch = version ? strstr(version, "sm_") : NULL;
    if (!arch)
        return false;
    struct code_target target = {.kind = 'p'};
    version += strcspn(version, "0123456789");
    target.ptx_major = (uint8_t)text_number(&version, 10);
    target.ptx_minor = *version == '.' ? (uint8_t)text_decimal(version + 1) : 0;
    arch += strlen("sm_");
    target.arch = (uint16_t)text_number(&arch, 10);
    if (*arch == 'a' || *arch == 'f')
        target.variant = *arch;
    add_target(image, target);
    return true;
}

bool image_read(const struct source *source, struct image *image)
{
    struct fatbin_wrapper wrapper;
    if (source->file < 0 && !source->trusted && source_read(source, 0, &wrapper, sizeof wrapper) &&
        wrapper.magic == WRAPPER_MAGIC) {
        struct source wrapped = source_at(wrapper.fatbin);
        return fatbin_read(&wrapped, 0, image) != 0;
    }
    return fatbin_read(source, 0, image) || cubin_read(source, image) || ptx_read(source, image);
}
