// Runs the extension's knee finder against a model of a device, on virtual time.
// Arguments come in threes, each a phase of 2 s: scans, latency in us, and reads a second at most.
// For each it prints the median depth, and the rate over the second half.

#include <stdio.h>
#include <stdlib.h>

#include "knee.h"

#define PHASE_NS 2e9
#define DEEPEST 128

int main(int count, char **arguments) {
    Knee knee = {0};
    double now_ns = 1e9;
    srand48(1);
    for (char **phase = arguments + 1; phase + 3 <= arguments + count; phase += 3) {
        double scans = atof(phase[0]), idle_ns = atof(phase[1]) * 1e3, cap = atof(phase[2]) / 1e9;
        double spent_ns[DEEPEST + 1] = {0}, reads = 0;
        for (double end_ns = now_ns + PHASE_NS; now_ns < end_ns;) {
            int depth = knee_depth(&knee) < DEEPEST ? knee_depth(&knee) : DEEPEST;
            double queued_ns = scans * depth / cap;
            double latency_ns = queued_ns > idle_ns ? queued_ns : idle_ns;
            int blocks = depth < 4 ? depth : 4;
            // A scan stalls after so many blocks, and that comes up to a fifth early or late.
            double step_ns = latency_ns * blocks / (scans * depth) * (0.8 + 0.4 * drand48());
            now_ns += step_ns;
            knee_on_stall(&knee, (Stall){now_ns - latency_ns, now_ns, depth, blocks});
            if (end_ns - now_ns < PHASE_NS / 2) {
                spent_ns[depth] += step_ns;
                reads += blocks;
            }
        }
        int median = 0;
        for (double sum_ns = 0; (sum_ns += spent_ns[median]) < PHASE_NS / 4;)
            median++;
        printf("%d %.0f\n", median, reads * 2e9 / PHASE_NS);
    }
}
