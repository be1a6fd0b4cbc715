/* The commands of the tests, since Wine has no PowerShell and its cmd is partial. */
#include <fcntl.h>
#include <io.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static int copy(FILE *from, FILE *to) {
    if (!from || !to) return 1;
    for (int byte; (byte = getc(from)) != EOF;) putc(byte, to);
    return fclose(to);
}

int main(int count, char **words) {
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
    const char *verb = count > 1 ? words[1] : "";

    /* exit STATUS WORD...: prints each word on a line. */
    if (!strcmp(verb, "exit")) {
        for (int index = 3; index < count; index++) puts(words[index]);
        fputs("on stderr", stderr);
        return atoi(words[2]);
    }
    if (!strcmp(verb, "cat")) return copy(stdin, stdout);
    /* copy ATTACHMENT FILE */
    if (!strcmp(verb, "copy")) {
        char path[4096];
        snprintf(path, sizeof path, "%s\\%s", getenv("ENVLINK_ATTACHMENTS"), words[2]);
        return copy(fopen(path, "rb"), fopen(words[3], "wb"));
    }
    /* tree MARK: this, and a detached child that has the mark in its command line, wait for a minute. */
    if (!strcmp(verb, "tree")) _spawnlp(_P_DETACH, words[0], "helper", "leaf", words[2], NULL);
    else if (strcmp(verb, "leaf")) return 2;
    Sleep(60000);
    return 0;
}
