# Draws the table of a sweep as SVG: for each link, the ratio to the best peer over the sizes.

function x_of(step) { return 60 + step * 22 }
function y_of(ratio) { return 250 - 40 * log(ratio < 0.4 ? 0.4 : ratio > 45 ? 45 : ratio) / log(2) }

function label(x, y, anchor, text, fill) {
    printf "<text x='%d' y='%d' text-anchor='%s' fill='%s'>%s</text>\n", x, y, anchor, fill, text
}

BEGIN {
    FS = "|"
    colour["shm"] = "#0b62a4"; colour["tcp"] = "#b4530a"; colour["rdma"] = "#2c7a39"
}

/\*\*/ {
    link = $2; gsub(/^ |,.*/, "", link)
    split($6, ratio, /[*() a-z]+/)
    x = x_of(steps[link]++)
    line[link] = line[link] sprintf("%d,%d ", x, y_of(ratio[2]))
    band[link] = sprintf("%d,%d %s%d,%d ", x, y_of(ratio[3]), band[link], x, y_of(ratio[4]))
    last[link] = y_of(ratio[2])
}

END {
    print "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 730 340' font-family='sans-serif' font-size='12'>"
    print "<rect width='730' height='340' fill='white'/>"
    label(60, 18, "start", "millrace's bandwidth over the best peer's, by message size: the median and its interval", "black")
    for (level = 0.5; level <= 32; level *= 2) {
        printf "<path d='M60 %dH676' stroke='%s'/>\n", y_of(level), level == 1 ? "black" : "#ddd"
        label(52, y_of(level) + 4, "end", level "×", "black")
    }
    for (step = 0; step <= 28; step += 4)
        label(x_of(step), 325, "middle", 2 ^ (step % 10) " " (step < 10 ? "B" : step < 20 ? "KiB" : "MiB"), "black")
    for (link in line) {
        printf "<polygon points='%s' fill='%s' opacity='0.15'/>\n", band[link], colour[link]
        printf "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n", line[link], colour[link]
        label(684, last[link] + 4, "start", link, colour[link])
    }
    print "</svg>"
}
