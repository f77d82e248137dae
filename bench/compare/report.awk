# Turns lines of "SETTING LIBRARY ROUND ROW VALUE" into a Markdown table. The first file names the rows.
# The file `points` gets the ratios again, for millrace-sweep-plot.

function sort(values, count,    i, j, held) {
    for (i = 2; i <= count; ++i) {
        held = values[i]
        for (j = i; j > 1 && values[j - 1] > held; --j) values[j] = values[j - 1]
        values[j] = held
    }
}

function middle(values, count) {
    sort(values, count)
    return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

function median_of(key, library,    round, values) {
    if (!((key, library, 1) in figure)) return ""
    for (round = 1; round <= rounds; ++round) values[round] = figure[key, library, round]
    return middle(values, rounds)
}

# The k-th smallest and largest of n values hold the median between them with 95% confidence or
# more, by the binomial distribution. With under six values, no k does, and this gives the range.
function interval_rank(n,    k, term, tail) {
    term = tail = 0.5 ^ n
    for (k = 1; ; ++k) {
        term *= (n - k + 1) / k
        if (tail + term > 0.025) return k
        tail += term
    }
}

function shown(value) {
    return value == "" ? "" : sprintf(value >= 1000 ? "%.0f" : "%.3g", value)
}

NR == FNR {
    if ($0 !~ /^#/ && split($0, field, "|") == 5) {
        key = order[++count] = field[1] " " field[2]
        sub(/\+.*/, "", field[1])
        unit[key] = field[3]; target[key] = field[4]; title[key] = field[1] ", " field[5]
    }
    next
}

{
    figure[$1 " " $4, $2, $3] = $5 + 0
    if ($3 > rounds) rounds = $3 + 0
    if ($2 != "millrace" && $2 != "bare") peers[$2]
}

END {
    print "| Row | millrace | Best peer | Bare | Ratio (95% interval) | Target |"
    print "|---|--:|--:|--:|--:|---|"
    k = interval_rank(rounds)
    for (i = 1; i <= count; ++i) {
        key = order[i]
        sign = unit[key] == "µs" ? -1 : 1
        best = ""
        for (peer in peers) {
            value = median_of(key, peer)
            if (value != "" && (best == "" || sign * value > sign * median_of(key, best))) best = peer
        }
        if (best == "" || median_of(key, "millrace") == "") continue
        rival = target[key] ~ /of bare/ ? "bare" : best
        for (round = 1; round <= rounds; ++round)
            ratios[round] = (figure[key, "millrace", round] / figure[key, rival, round]) ^ sign
        ratio = middle(ratios, rounds)
        split(key, field, /[ :]/)
        print field[1], field[3], ratio, ratios[k], ratios[rounds + 1 - k] >points
        printf "| %s | %s %s | %s %s | %s | **%s** (%s to %s) | %s%s |\n", title[key],
            shown(median_of(key, "millrace")), unit[key], shown(median_of(key, best)), best,
            shown(median_of(key, "bare")), shown(ratio), shown(ratios[k]),
            shown(ratios[rounds + 1 - k]), target[key],
            ratios[rounds + 1 - k] < target[key] + 0 ? ", **missed**" : ""
    }
}
