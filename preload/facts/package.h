/* Finds the installed package, a wheel or conda's, that owns a file. Needs the recorder's lock. */
#pragma once

#include "trace/text.h"

#define OWNERS_MAX 4

struct package {
    const char *manager; /* "pip", "uv" or "conda" */
    char name[96], version[64];
};

/* The length of the path's site-packages directory, or 0 if it is in none. */
int site_packages_length(const char *path);

/* Puts the names of the GPU-related packages in the site-packages directory of a file, if it is in one. */
void packages_beside_put(const char *key, const char *path);

/* Returns the number of owners. There are several where one wheel has overwritten another's file. */
size_t packages_owning(const char *path, struct package owners[OWNERS_MAX]);
