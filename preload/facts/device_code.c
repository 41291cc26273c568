#include "facts/device_code.h"

#include "facts/runtime_version.h"
#include "trace/record.h"

#define GROUPS_MAX 12
#define FATBINS_MAX 2000
#define PADDING_MAX 512

void image_put(const char *key, const struct image *image)
{
    open_object(key);
    open_array("targets");
    for (size_t i = 0; i < image->count; i++) {
        const struct code_target *target = &image->targets[i];
        const char variant[2] = {target->variant, '\0'};
        open_object(NULL);
        put_string("kind", target->kind == 'c' ? "cubin" : target->kind == 'p' ? "ptx" : "other");
        put_number("arch", target->arch);
        put_string("variant", *variant ? variant : NULL);
        if (target->cubin_abi)
            put_number("abi", target->cubin_abi);
        if (target->kind == 'p')
            put_number("ptx", target->ptx_major * 10 + target->ptx_minor);
        close_nested();
    }
    close_nested();
    put_flag("partial", image->partial);
    close_nested();
}

/* A module holds one fat binary for each source file, mostly alike. Each distinct one is put once. */
static void put_images(const struct elf_file *elf, const Elf64_Shdr *section)
{
    struct image groups[GROUPS_MAX], image;
    size_t count = 0;
    uint64_t at = 0, padding = 0;
    open_array("images");
    for (int read = 0; at < section->sh_size && read < FATBINS_MAX && count < GROUPS_MAX && padding < PADDING_MAX;) {
        uint64_t size = fatbin_read(&elf->source, section->sh_offset + at, &image);
        padding = size ? 0 : padding + 8;
        at += size ? (size + 7) & ~7UL : 8;
        read += size != 0;
        size_t known = 0;
        while (known < count && memcmp(&groups[known], &image, sizeof image) != 0)
            known++;
        if (image.count && known == count) {
            groups[count++] = image;
            image_put(NULL, &image);
        }
    }
    close_nested();
    put_flag("partial", at < section->sh_size);
}

void device_code_record(struct module *module)
{
    if (!module || module->code_recorded)
        return;
    module->code_recorded = true;
    struct elf_file elf;
    Elf64_Shdr section;
    elf_open(&elf, module->name);
    if (elf_section(&elf, ".nv_fatbin", &section)) {
        record_begin("device_code");
        put_string("module", module->name);
        put_images(&elf, &section);
        record_end(BUDGET_FACTS);
    }
    elf_close(&elf);
}

int static_runtime_record(uintptr_t caller)
{
    struct module *module = module_at(caller);
    if (!module || module->runtime_recorded || after_prefix(base_name(module->name), "libcudart"))
        return 0;
    module->runtime_recorded = true;
    struct elf_file elf;
    elf_open(&elf, module->name);
    int version = runtime_version_near(&elf, caller - module->base);
    elf_close(&elf);
    if (!version)
        return 0;
    record_begin("static_runtime");
    put_string("module", module->name);
    put_number("version", version);
    record_end(BUDGET_FACTS);
    /* Before CUDA 12 the runtime loads device code through a private table, where no failure can be seen. */
    if (version < 12000 && module->kind != LIBRARY_NVIDIA)
        device_code_record(module);
    return version;
}
