/* As much of stdio as board.c has. printf knows %s, %d and %u, and the last two with an l. */
#include <stddef.h>

typedef struct file FILE;

FILE *fopen(const char *path, const char *mode);
int fclose(FILE *file);
size_t fread(void *to, size_t size, size_t count, FILE *file);
size_t fwrite(const void *from, size_t size, size_t count, FILE *file);
void printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
