/* Finding where a noisy curve of bandwidth falls for good. */
#include <math.h>

#include "inspect/probe.h"

static double level(const spw_probe_point *point) {
    return log((double)point->bytes_per_second + 1);
}

/* Fits two levels, by least squares of the logarithms: single slow points then weigh little. */
size_t cliff_find(const spw_probe_point *points, size_t count) {
    double total = 0, before = 0, best_gain = 0, best_fall = 0;
    size_t best = count;
    for (size_t i = 0; i < count; i++)
        total += level(&points[i]);
    for (size_t split = 1; split < count; split++) {
        before += level(&points[split - 1]);
        double fall = before / (double)split - (total - before) / (double)(count - split);
        double gain = fall * fabs(fall) * (double)split * (double)(count - split);
        if (gain > best_gain) {
            best_gain = gain;
            best_fall = fall;
            best = split;
        }
    }
    return best_fall >= log(CLIFF_RATIO) ? best : count;
}
