/* A process's GPU memory over time, stacked by library. */
#include "report/html.h"

#include "model/describe.h"
#include "model/shortage.h"

#include <sys/param.h>

#define BANDS 6 /* page.css has a colour for each; the last takes whatever is left */
#define PLOTS_MAX 8
#define LINES_SHOWN 12
enum { WIDTH = 900, HEIGHT = 280, LEFT = 70, RIGHT = 20, TOP = 22, BOTTOM = 26, TICKS = 4 };

struct plot {
    const struct ledger *ledger;
    strings names;   /* of the bands, from the bottom */
    size_t *band_of; /* for each library */
    int64_t first_us, last_us, top;
};

static double x_of(const struct plot *plot, int64_t us)
{
    return LEFT + (double)(us - plot->first_us) / (double)(plot->last_us - plot->first_us) * (WIDTH - LEFT - RIGHT);
}

static double y_of(const struct plot *plot, int64_t bytes)
{
    return HEIGHT - BOTTOM - (double)MIN(bytes, plot->top) / (double)plot->top * (HEIGHT - TOP - BOTTOM);
}

/* The libraries that ever held most get the bands, and those with one name share one. */
static void choose_bands(struct plot *plot)
{
    const struct ledger *ledger = plot->ledger;
    size_t count = ledger->libraries.count;
    int64_t *peaks = allocate((count + 1) * sizeof *peaks);
    bool has_rest = false;
    plot->band_of = allocate((count + 1) * sizeof *plot->band_of);
    each (point, ledger->history) {
        int64_t sum = 0;
        for (size_t i = 0; i < point->by.count; sum += point->by.items[i++])
            peaks[i] = MAX(peaks[i], point->by.items[i]);
        has_rest |= sum < point->total;
    }
    for (size_t turn = 0, most = 0; turn < count; turn++, peaks[most] = -1) {
        for (size_t i = 0; i < count; i++)
            most = peaks[i] > peaks[most] ? i : most;
        const char *name = holder_name(ledger->libraries.items[most].module);
        size_t band = 0;
        while (band < plot->names.count && !equal(plot->names.items[band], name))
            band++;
        if (band == plot->names.count && band < BANDS - 1 && peaks[most])
            *list_add(&plot->names) = name;
        plot->band_of[most] = band < plot->names.count ? band : BANDS;
        has_rest |= plot->band_of[most] == BANDS && peaks[most];
    }
    if (has_rest)
        *list_add(&plot->names) = "the rest";
}

static int64_t height_of(const struct plot *plot, const struct memory_point *point, size_t band)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < point->by.count; i++)
        bytes += plot->band_of[i] <= band ? point->by.items[i] : 0;
    return band + 1 == plot->names.count ? MAX(point->total, bytes) : bytes;
}

/* Each band is drawn down to the axis, and the lower ones over it. */
static void draw_bands(FILE *out, const struct plot *plot)
{
    for (size_t band = plot->names.count; band-- > 0;) {
        fprintf(out, "<path class=\"band%zu\" d=\"M%d %d", band, LEFT, HEIGHT - BOTTOM);
        each (point, plot->ledger->history)
            fprintf(out, "H%.1fV%.1f", x_of(plot, point->us), y_of(plot, height_of(plot, point, band)));
        fprintf(out, "H%dV%dZ\">", WIDTH - RIGHT, HEIGHT - BOTTOM);
        html(out, "<title>%s</title></path>\n", plot->names.items[band]);
    }
}

static void draw_label(FILE *out, double x, double y, const char *anchor, const char *text)
{
    html(out, "<text x=\"%s\" y=\"%s\" text-anchor=\"%s\">%s</text>\n", format("%.1f", x), format("%.1f", y), anchor,
         text);
}

static void draw_axes(FILE *out, const struct plot *plot)
{
    int64_t span = plot->last_us - plot->first_us;
    for (int i = 0; i <= TICKS; i++) {
        int64_t bytes = plot->top / TICKS * i, us = plot->first_us + span / TICKS * i;
        fprintf(out, "<path class=\"grid\" d=\"M%d %.1fH%d\"/>\n", LEFT, y_of(plot, bytes), WIDTH - RIGHT);
        draw_label(out, LEFT - 6, y_of(plot, bytes) + 4, "end", i ? byte_size(bytes) : "0");
        draw_label(out, x_of(plot, us), HEIGHT - 6, i == TICKS ? "end" : "middle",
                   format("%.*f s",
                          span < 100000    ? 3
                          : span < 2000000 ? 2
                                           : span < 100000000,
                          (double)us / 1e6));
    }
}

static void show_plot(FILE *out, const struct process *process, const struct gpu *gpu, const struct ledger *ledger,
                      bool ran_out)
{
    struct plot plot = {ledger, .first_us = ledger->history.items[0].us, .top = TICKS};
    each (point, ledger->history) {
        plot.last_us = point->us;
        plot.top = MAX(plot.top, point->total);
    }
    plot.last_us = MAX(plot.last_us, moment_us(process, ledger->order));
    int64_t margin = (plot.last_us - plot.first_us) / 50 + TICKS, end = plot.last_us;
    plot.first_us = MAX(plot.first_us - margin, 0);
    plot.last_us += margin;
    bool shows_whole = plot.top <= gpu->memory && (ran_out || plot.top > gpu->memory / 4);
    plot.top = shows_whole ? gpu->memory : plot.top;
    choose_bands(&plot);

    html(out, "<h3>%s</h3>\n<svg class=\"plot\" role=\"img\" viewBox=\"0 0 %s\" aria-label=\"%s\">\n",
         gpu_text(process, gpu), format("%d %d", WIDTH, HEIGHT),
         format("Memory over time, at most %s", byte_size(ledger->peak)));
    draw_axes(out, &plot);
    draw_bands(out, &plot);
    if (shows_whole)
        draw_label(out, LEFT, TOP - 6, "start", "the whole GPU");
    if (ran_out) {
        fprintf(out, "<path class=\"moment\" d=\"M%.1f %dV%d\"/>\n", x_of(&plot, end), TOP, HEIGHT - BOTTOM);
        draw_label(out, x_of(&plot, end), TOP - 6, "end", "out of memory");
    }
    html(out, "</svg>\n<p class=\"legend\">");
    each (name, plot.names)
        html(out, "<span class=\"band%s\">%s</span> ", format("%td", name - plot.names.items), *name);
    html(out,
         "</p>\n<p><small>At most %s. This is what the process took from the driver, without its context and "
         "code, and without other processes.</small></p>\n",
         byte_size(ledger->peak));
}

static void show_lines(FILE *out, const struct ledger *ledger)
{
    memory_lines lines = lines_of(ledger);
    if (!lines.count)
        return;
    html(out, "<table>\n<tr><th>Still held</th><th>Allocations</th><th>By</th><th>Taken at</th></tr>\n");
    int64_t rest = ledger->total;
    for (const struct memory_line *line = lines.items; line < lines.items + MIN(lines.count, LINES_SHOWN); line++) {
        rest -= line->bytes;
        html(out,
             "<tr><td class=\"time\">%s</td><td>%s</td><td class=\"short\">%s</td><td class=\"path\">%s</td></tr>\n",
             byte_size(line->bytes), format("%ld", line->count), line->holder, line->location);
    }
    if (rest > 0)
        html(out, "<tr><td class=\"time\">%s</td><td colspan=\"3\">%s</td></tr>\n", byte_size(rest), SMALLER_SHARES);
    html(out, "</table>\n");
}

void html_memory(FILE *out, const struct process_report *entry)
{
    const struct process *process = entry->process;
    const struct shortage *shortage = entry->cause ? entry->cause->shortage : NULL;
    size_t shown = 0;
    each (gpu, process->gpus) {
        const struct ledger *ledger = telling_ledger(process, (int)(gpu - process->gpus.items), shortage);
        if (!ledger || !ledger->history.count || !ledger->peak || shown == PLOTS_MAX)
            continue;
        html(out, shown++ ? "" : "<h2>GPU memory</h2>\n");
        show_plot(out, process, gpu, ledger, shortage && shortage->ledger == ledger);
        show_lines(out, ledger);
    }
}
