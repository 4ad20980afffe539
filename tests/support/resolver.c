// A getaddrinfo that answers every name from the file in RESOLVER_FILE: one or two addresses, nothing for
// "no such name", or "hang" until the file changes. Each lookup adds a byte to the file in RESOLVER_LOG.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
  __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
  FILE *file = fopen(getenv("RESOLVER_LOG") ?: "/dev/null", "a");
  fputc('.', file);
  fclose(file);
  char first[64], second[64];
  int count, hung = 0;
  do {
    usleep(1000);
    file = fopen(getenv("RESOLVER_FILE"), "r");
    count = fscanf(file, "%63s %63s", first, second);
    fclose(file);
    // The file is empty for a moment while it is rewritten.
    hung = count < 1 ? hung : !strcmp(first, "hang");
  } while (hung);
  if (count < 1) return EAI_NONAME;
  int code = real(first, service, hints, found);
  return code || count == 1 ? code : real(second, service, hints, &(*found)->ai_next);
}
