# Estimates from the noisy reports. README.txt says why they can't simply be counted.
# In the unzipped directory, run:  Rscript estimates.R
# It needs only base R, and writes estimates.csv.

# ---- 1. Read the files ----

read_csv_file <- function(name, types{{ ', ...' if has_trustee }}) {
  # "NA" can be an option's label, so do not read it as a missing value.
  table <- read.csv(name, colClasses = types, na.strings = character(), check.names = FALSE{{ ', ...' if has_trustee }})
  # Some locales leave a byte order mark on the first column name.
  names(table)[1] <- sub("^[^a-z]+", "", names(table)[1], useBytes = TRUE)
  table
}

# One row per option. An option is reported with probability a if it is true, and b if not.
codebook <- read_csv_file("codebook.csv", "character")
extra_columns <- c("item", "set_size", "kind")
codebook[extra_columns] <- read_csv_file("columns.csv", "character")[extra_columns]
codebook$a <- as.numeric(codebook$rate_if_true)
codebook$b <- as.numeric(codebook$rate_if_false)
codebook$value <- as.numeric(codebook$value)

# An item is what was randomized: a question, one checkbox or a score.
as_factor_in_order <- function(names) factor(names, unique(names))
items <- split(codebook, as_factor_in_order(codebook$item))

#% if has_trustee
# Protected items are not in reports.csv. With no background item, it has only the audience.
is_counted <- function(item) item$counted_item[1] != ""
report_types <- c("character", rep("integer", sum(codebook$column != "")))
reports <- read_csv_file("reports.csv", report_types, blank.lines.skip = FALSE)
counts <- read_csv_file("counts.csv", "character")
number_columns <- c("opened", "count", "entries", "unreadable", "dummy_variance",
                    "rate_if_true", "rate_if_false")
counts[number_columns] <- lapply(counts[number_columns], as.numeric)
#% else
reports <- read_csv_file("reports.csv", c("character", rep("integer", nrow(codebook))))
#% endif
n <- nrow(reports)
if (n == 0) stop("This archive has no reports, so there is nothing to estimate.")

# ---- 2. The shares of each item ----

debias <- function(reported, item) (reported - item$b) / (item$a - item$b)

# Noise can push a share below 0 or above 1. Move the shares as little as possible
# to make them possible again (Euclidean projection onto the simplex).
project_to_simplex <- function(shares) {
  excess <- (cumsum(sort(shares, decreasing = TRUE)) - 1) / seq_along(shares)
  pmin(pmax(shares - max(excess), 0), 1)
}

#% if has_trustee
# Return the rows of counts.csv for `item`, with each stratum's `size` and each row's
# unbiased number of `people`. That number can be negative.
debias_counts <- function(item) {
  rows <- counts[counts$item == item$counted_item[1], ]
  rows$size <- pmax(rows$opened - rows$unreadable, 0)
  # The total of dummies is known, and every option expects an equal part of it.
  dummies <- (rows$entries - rows$unreadable - rows$size) / length(unique(rows$code))
  rows$people <- (rows$count - dummies - rows$rate_if_false * rows$size) /
    (rows$rate_if_true - rows$rate_if_false)
  rows
}

# Return the weighted share of each path (code) in `rows`.
compute_path_shares <- function(rows, weight = 1) {
  totals <- c(tapply(weight * rows$people, as_factor_in_order(rows$code), sum))
  totals / sum(totals)
}

# Return a 0/1 matrix: whether each option of `item` (rows) includes each path (columns).
build_membership_matrix <- function(item, codes) {
  t(sapply(strsplit(item$counted_codes, " "), function(option_codes) codes %in% option_codes))
}

estimate_counted_item <- function(item) {
  rows <- debias_counts(item)
  shares <- compute_path_shares(rows)
  path_count <- length(shares)
  size <- sum(rows$size) / path_count
  member <- build_membership_matrix(item, names(shares))
  item$unbiased <- item$for_ratios <- drop(member %*% shares)
  item$estimate <- drop(member %*% project_to_simplex(shares))
  # The second moments of the debiased totals: from the entries, then from the dummies.
  b <- rows$rate_if_false[1]
  signal <- rows$rate_if_true[1] - b
  centred <- diag(path_count) - b
  moments <- size * centred %*% diag(b + signal * project_to_simplex(shares)) %*% centred
  dummy_covariance <- (diag(path_count) - 1 / path_count) * if (path_count == 2) 2 else 1
  moments <- moments + sum(rows$dummy_variance) / path_count * dummy_covariance
  # Section 3 divides by n, although the trustee may have counted fewer reports.
  item$covariance <- member %*% moments %*% t(member) / signal^2 * n / size^2
  item
}

is_estimable <- function(item) !is_counted(item) || sum(debias_counts(item)$size) > 0
if (!all(sapply(items, is_estimable))) {
  cat("Protected questions that the trustee has not counted are left out.\n")
  items <- Filter(is_estimable, items)
  if (length(items) == 0) stop("The trustee has counted nothing, so there is nothing to estimate.")
}

#% endif
items <- lapply(items, function(item) {
#% if has_trustee
  if (is_counted(item)) return(estimate_counted_item(item))
#% endif
  item$reported <- colMeans(reports[item$column])
  item$unbiased <- debias(item$reported, item)
  item$estimate <- project_to_simplex(item$unbiased)
  item$for_ratios <- item$unbiased
  item
})

# Follow-ups and scores constrain some items jointly. Fit each such block as one table, by
# maximum likelihood. ties.csv gives the report probabilities for each feasible true cell.
fit_block <- function(block) {
  item_names <- strsplit(block$items[1], " ")[[1]]
  parse_cells <- function(cells) {
    1 + do.call(rbind, lapply(strsplit(unique(cells), " "), as.integer))
  }
  probabilities <- matrix(as.numeric(block$chance), ncol = length(unique(block$true)))
  reported <- apply(parse_cells(block$reported), 1, function(cell) {
    columns <- mapply(function(name, index) items[[name]]$column[index], item_names, cell)
    mean(Reduce(`*`, reports[columns]))
  })
  predict_reported <- function(shares) drop(probabilities %*% shares)
  shares <- optim(
    rep(1 / ncol(probabilities), ncol(probabilities)),
    function(shares) sum(predict_reported(shares) - reported * log(predict_reported(shares))),
    function(shares) drop((1 - reported / predict_reported(shares)) %*% probabilities),
    method = "L-BFGS-B", lower = 1e-12, control = list(factr = 1, maxit = 10000)
  )$par
  # Means and standard errors come from the same fit, with cells allowed below 0.
  weighted <- t(probabilities / predict_reported(shares))
  covariance <- solve(weighted %*% probabilities)
  for (index in seq_along(item_names)) {
    item <- items[[item_names[index]]]
    member <- outer(seq_len(nrow(item)), parse_cells(block$true)[, index], "==")
    item$estimate <- drop(member %*% shares) / sum(shares)
    item$for_ratios <- drop(member %*% covariance %*% weighted %*% reported)
    if (all(codebook$set_size[codebook$item %in% item_names] == "1")) {
      item$covariance <- member %*% covariance %*% t(member)
    }
    items[[item_names[index]]] <<- item
  }
}

# An item that is in several blocks takes its estimates from the first.
if (file.exists("ties.csv")) {
  ties <- read_csv_file("ties.csv", "character")
  for (block in rev(split(ties, as_factor_in_order(ties$items)))) fit_block(block)
}

# ---- 3. The statistics ----

make_estimate_row <- function(item, statistic, option, base, unbiased, std_error, estimate) {
  data.frame(question = item$question[1], statistic, option, base, unbiased, std_error, estimate)
}

estimate_share_of_everyone <- function(item, index, label) {
#% if has_trustee
  if (is_counted(item)) {
    error <- compute_mean_std_error(item, seq_len(nrow(item)) == index, rep(TRUE, nrow(item)))
    return(make_estimate_row(item, "share", label, "everyone", item$unbiased[index], error,
                             item$estimate[index]))
  }
#% endif
  # Clamp to half a report from 0 and 1, so that the standard error is positive.
  reported <- min(max(item$reported[index], 0.5 / n), 1 - 0.5 / n)
  error <- sqrt(reported * (1 - reported) / n) / (item$a[index] - item$b[index])
  make_estimate_row(item, "share", label, "everyone", item$unbiased[index], error,
                    item$estimate[index])
}

# Return the variance of one report's debiased total, given `points` for each option.
compute_points_variance <- function(item, points) {
  if (!is.null(item$covariance)) return(drop(points %*% item$covariance %*% points))
  a <- item$a[1]
  size <- as.numeric(item$set_size[1])
  # Whichever option is true, the rest of a report is drawn uniformly from the others.
  other_count <- nrow(item) - 1
  centre <- (sum(points) - points) / other_count
  variance <- (sum(points^2) - points^2) / other_count - centre^2
  compute_draw_variance <- function(count) {
    variance * count * (other_count - count) / max(other_count - 1, 1)
  }
  noise <- a * compute_draw_variance(size - 1) + (1 - a) * compute_draw_variance(size) +
    a * (1 - a) * (points - centre)^2
  noise <- noise / (a - item$b[1])^2
  sum(item$estimate * (points^2 + noise))
}

# Return the mean of `values` over the `counted` options, weighted by `shares`.
# Return NA if their total share is not positive.
compute_mean <- function(shares, values, counted) {
  base <- sum(shares[counted])
  if (base > 1e-12) sum((shares * values)[counted]) / base else NA
}

compute_mean_std_error <- function(item, values, counted) {
  points <- ifelse(counted, values - compute_mean(item$for_ratios, values, counted), 0)
  sqrt(compute_points_variance(item, points) / n) / sum(item$for_ratios[counted])
}

estimate_share_of_answered <- function(item, index, label) {
  chosen <- seq_len(nrow(item)) == index
  answered <- item$kind == "answer"
  make_estimate_row(item, "share", label, "answered",
                    compute_mean(item$for_ratios, chosen, answered),
                    compute_mean_std_error(item, chosen, answered),
                    compute_mean(item$estimate, chosen, answered))
}

estimate_mean <- function(item) {
  scored <- !is.na(item$value)
  unbiased <- compute_mean(item$for_ratios, item$value, scored)
  # Projected shares would bias the mean towards the middle, so only clamp it to its range.
  estimate <- min(max(unbiased, min(item$value[scored])), max(item$value[scored]))
  make_estimate_row(item, "mean", "", if (all(scored)) "everyone" else "answered", unbiased,
                    compute_mean_std_error(item, item$value, scored), estimate)
}

# A question is one item, or one for each of its checkboxes.
estimate_question <- function(question) {
  estimate_options <- function(items, kind, estimate_share) {
    do.call(rbind, lapply(items, function(item) {
      # For a checkbox, give only the share of Yes, labelled with the checkbox's text.
      if (kind == "answer" && item$box[1] != "") return(estimate_share(item, 2, item$box[1]))
      estimate_option <- function(index) estimate_share(item, index, item$option[index])
      do.call(rbind, lapply(which(item$kind == kind), estimate_option))
    }))
  }
  first_item <- question[[1]]
  rbind(
    estimate_options(question, "answer", estimate_share_of_everyone),
    estimate_options(question[1], "non-answer", estimate_share_of_everyone),
    # Whether a threshold or banded score is known depends on its value, so unknown scores
    # stay in the denominator: such a score has no base "answered".
    estimate_options(question[1], "unknown", estimate_share_of_everyone),
    if (any(first_item$kind == "non-answer")) {
      estimate_options(question, "answer", estimate_share_of_answered)
    },
    if (any(!is.na(first_item$value))) estimate_mean(first_item)
  )
}

questions <- split(items, as_factor_in_order(sapply(items, function(item) item$question[1])))
estimates <- do.call(rbind, unname(lapply(questions, estimate_question)))
option_rows <- match(paste(estimates$question, estimates$option),
                     paste(codebook$question, codebook$option))
estimates$meaning <- codebook$meaning[option_rows]
estimates$simulated <- codebook[["simulated"]][1]
write.csv(estimates, "estimates.csv", row.names = FALSE, na = "")
cat("Wrote estimates.csv, from", n, if ("simulated" %in% names(codebook)) "SIMULATED", "reports.\n")

# ---- 4. Within a group ----

# The unbiased shares of one item among those who gave one answer to a background question:
#
#     source("estimates.R")
#     shares_within("copied", by = "faculty", group = "Law")
#
# A background answer is noisy too, so we don't filter the reports by it. Every
# report counts, with a weight that averages 1 for a true member and 0 for anyone else.
shares_within <- function(name, by, group) {
  member <- codebook[codebook$item == by & codebook$option == group, ]
  stopifnot(
    "`name` must be an item in columns.csv, other than `by`" =
      name %in% codebook$item && name != by,
    "`group` must be an option of the item `by`" = nrow(member) == 1,
    "`by` must be a background question" = member$background == "True",
    "`by` can't be a number" = !any(items[[by]]$kind == "grid point")
  )
#% if has_trustee
  if (is.null(items[[name]])) stop("The trustee has not counted `name`.")
  if (is_counted(items[[name]])) {
    # All reports of a stratum have the same weight.
    rows <- debias_counts(items[[name]])
    rows <- rows[rows$opened > 0, ]
    if (any(rows[[member$column]] == "")) stop("The trustee's count was not split by `by`.")
    weight <- debias(as.numeric(rows[[member$column]]), member)
    if (sum(weight * rows$size) <= 0) stop("Nobody seems to be in this group.")
    shares <- compute_path_shares(rows, weight)
    option_shares <- build_membership_matrix(items[[name]], names(shares)) %*% shares
    return(setNames(drop(option_shares), items[[name]]$option))
  }
#% endif
  weight <- debias(reports[[member$column]], member)
  if (sum(weight) <= 0) stop("Nobody seems to be in this group.")
  item <- items[[name]]
  reported <- colSums(weight * reports[item$column]) / sum(weight)
  setNames(debias(reported, item), item$option)
}
