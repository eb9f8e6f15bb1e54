/* How much of a phase each member gets. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "runtime/team/members.h"

/* Moving a border moves resident data, so a new split must be this much faster. */
#define GAIN_WORTH_MOVING 1.2
/* Rates that were measured side by side promise a little more than they keep. */
#define SOLO_BONUS 1.05

enum {
    /* The bus weighs differently at a depth that is this many times another. */
    DEPTH_FACTOR = 4
};

spw_status shares_read_fixed(team *team) {
    const char *listed = system_variable("SPILLWAY_SHARES"), *at = listed;
    if (!listed)
        return SPW_OK;
    for (size_t i = 0; i < team->count; i++) {
        char *end;
        unsigned long weight = strtoul(at, &end, 10);
        if (*at < '0' || *at > '9' || weight == 0 || weight > UINT32_MAX ||
            *end != (i + 1 < team->count ? ',' : '\0'))
            return fail(SPW_ERROR_ARGUMENT,
                        "SPILLWAY_SHARES is '%s', but must be a positive whole number for each of "
                        "the %zu devices, with commas between them",
                        listed, team->count);
        team->shares[i] = (double)weight;
        at = end + 1;
    }
    team->has_fixed_shares = true;
    return SPW_OK;
}

/* Whoever is left out gets no new rate, and may only have been unlucky: it is tried again after 4,
 * 16, 64 ... phases. */
bool pace_needs_timing(const pace *self, size_t depth) {
    if (depth > DEPTH_FACTOR * self->depth || self->depth > DEPTH_FACTOR * depth)
        return true;
    uint64_t due = 4;
    while (due < self->phases)
        due *= 4;
    return self->leaves_some_out && self->phases == due;
}

void shares_divide(const team *team, const bool *able, const double *weights, double least,
                   double *shares) {
    double all = 0, most = 0, kept = 0;
    for (size_t i = 0; i < team->count; i++) {
        all += able[i] ? weights[i] : 0;
        most = fmax(most, able[i] ? weights[i] : 0);
    }
    for (size_t i = 0; i < team->count; i++) {
        double weight = all > 0 ? weights[i] : 1;
        shares[i] = able[i] && weight >= fmin(least * all, most) ? weight : 0;
        kept += shares[i];
    }
    for (size_t i = 0; kept > 0 && i < team->count; i++)
        shares[i] /= kept;
}

/* Seconds a byte until the slowest has finished. */
static double duration(const team *team, const pace *pace, const bool *able, const double *shares) {
    double longest = 0;
    for (size_t i = 0; i < team->count; i++) {
        if (shares[i] > 0 && (!able[i] || pace->rates[i] <= 0))
            return INFINITY;
        longest = fmax(longest, shares[i] > 0 ? shares[i] / pace->rates[i] : 0);
    }
    return longest > 0 ? longest : INFINITY;
}

void shares_decide(team *team, pace *pace, const bool *able, double least, bool settled) {
    double best[MOST_DEVICES_TOGETHER] = {0};
    shares_divide(team, able, pace->rates, least, best);
    double seconds = duration(team, pace, able, best);
    if (able[pace->soloist] && pace->solo_rate > 0 && SOLO_BONUS * pace->solo_rate * seconds > 1) {
        memset(best, 0, sizeof best);
        best[pace->soloist] = 1;
    } else if (settled && duration(team, pace, able, team->shares) < GAIN_WORTH_MOVING * seconds) {
        memcpy(best, team->shares, sizeof best);
    }
    memcpy(team->shares, best, sizeof best);
    pace->leaves_some_out = false;
    for (size_t i = 0; i < team->count; i++)
        pace->leaves_some_out |= able[i] && best[i] == 0;
}
