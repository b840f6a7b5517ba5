/* Runs an exported monitor on the int32 samples in the file `samples`, and prints every event in full.
 * Two arguments give the ticks and the samples that have passed before them.
 * On the board it ends with the timer's ticks in the busiest second, and in the busiest ten. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ecg.h"

static ecg_monitor monitor;
static ecg_event waiting[4096];
static int waiting_count;

/* Printing comes later, so that it is not counted. */
static void keep(const ecg_event *event, void *context)
{
    (void)context;
    waiting[waiting_count++] = *event;
}

static void print_waiting(void)
{
    for (int i = 0; i < waiting_count; i++) {
        const ecg_event *event = &waiting[i];
        int32_t bits;
        memcpy(&bits, &event->confidence, sizeof bits);
        printf("%d %s %lld %lld %ld\n", (int)event->type, ecg_event_name(event), (long long)event->start, (long long)event->end, (long)bits);
    }
    waiting_count = 0;
}

#ifdef __arm__
extern struct { uint32_t others[4]; uint64_t ticks; } ecg_push_tally; /* of board.c */
#define TICKS ecg_push_tally.ticks
#else
#define TICKS 0
#endif

int main(int argc, char **argv)
{
    static int32_t second[8400];
    static uint64_t earlier[10];
    uint64_t most_in_one = 0, most_in_ten = 0;
    FILE *samples = fopen("samples", "rb");
    size_t count;
    ecg_init(&monitor, keep, NULL);
    if (argc > 2) monitor.front_end.tick = atoll(argv[1]), monitor.front_end.samples = atoll(argv[2]);
    for (int now = 0; (count = fread(second, sizeof *second, (size_t)ECG_SAMPLING_RATE, samples)) > 0; now++) {
        const uint64_t before = TICKS;
        for (size_t i = 0; i < count; i++) ecg_push(&monitor, second[i]);
        if (TICKS - before > most_in_one) most_in_one = TICKS - before;
        if (TICKS - earlier[now % 10] > most_in_ten) most_in_ten = TICKS - earlier[now % 10];
        earlier[now % 10] = TICKS;
        print_waiting();
    }
    ecg_flush(&monitor);
    print_waiting();
    printf("%llu %llu\n", (unsigned long long)most_in_one, (unsigned long long)most_in_ten);
    return fclose(samples);
}
