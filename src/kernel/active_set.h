// The lasso and least squares within bounds, by an active set on the cross products.
//
// A coefficient is either held where it is, or active: free to move until it reaches 0 or a bound. Each
// round minimises over the active ones, then admits held ones whose gradient outweighs their cost.
#pragma once
#include "updated_root.h"

namespace {

constexpr double kInfinity = HUGE_VAL;

template <bool Exact>
class ActiveSet {
    using T = Number<Exact>;
    // The rounding of a gradient, relative to its column's norm times `size_`.
    static constexpr double kNoise = Exact ? 1e-29 : 4e-15;

   public:
    explicit ActiveSet(const Minimisation& task) : task_(task), width_(task.width) {
        for (Index j = 0; j < width_; ++j) norms_[j] = ::sqrt(::fabs(rounded(gram(j)[j])));
        while (order_[root_.size] >= 0) active_[order_[root_.size++]] = true;
    }
    ~ActiveSet() { order_[root_.size] = -1; }

    Outcome minimise(Index problem) {
        start(problem);
        Index batch = 4;
        for (Index round = 0; round < task_.most_rounds; ++round) {
            if (!measure()) {
                descend();
                continue;
            }
            const Index before = root_.size;
            const Admission admission = admit(batch);
            if (admission == Admission::none) return task_.error ? bound_errors() : Outcome::solved;
            if (admission == Admission::endless) return Outcome::unbounded;
            if (admission == Admission::unresolved) return Outcome::unresolved;
            if (admission == Admission::traded) continue;
            const Index admitted = root_.size - before;
            descend();
            batch = 1 + (root_.size > before + admitted / 2 ? 2 * admitted : admitted / 2);
        }
        return Outcome::unresolved;
    }

   private:
    enum class Admission { none, some, traded, endless, unresolved };

    Numbers<Exact> gram(Index j) const {
        return Numbers<Exact>{task_.gram.hi, task_.gram.lo}.from(j * task_.gram.row_stride);
    }
    T slope(Index j, double side) const { return side > 0 ? costs_[j] : -costs_[j]; }
    // The sign that a coefficient takes as it moves up (+1) or down (-1).
    double side(Index j, double way) const { return coef_.hi[j] == 0 ? way : coef_.hi[j] > 0 ? 1 : -1; }
    // Where an active coefficient must stop, on its way up or down.
    double stop(Index j, double way) const {
        const double bound = way > 0 ? task_.upper[j] : task_.lower[j];
        return costs_.hi[j] > 0 && sides_[j] * way < 0 && bound * way > 0 ? 0 : bound;
    }

    void start(Index problem) {
        problem_ = problem;
        const bool continued = task_.path && problem > 0, afresh = !task_.path && problem > 0;
        coef_ = Numbers<Exact>{task_.coef.hi, task_.coef.lo}.from(problem * width_);
        if (afresh) root_.clear();
        for (Index j = 0; j < width_; ++j) {
            costs_.set(j, get(task_.costs, problem, j));
            if (continued) coef_.set(j, coef_[j - width_]);
            if (afresh) active_[j] = false;
            sides_[j] = side(j, 1);
        }
        for (Index j = 0; j < width_ && !continued; ++j) {
            const double value = coef_.hi[j];
            const bool inside = !active_[j] && value > task_.lower[j] && value < task_.upper[j];
            if (inside && (value != 0 || costs_.hi[j] == 0) && independent(j)) activate(j, 1);
        }
    }

    // Finds the gradient. Says whether the active coefficients are at their minimum.
    bool measure() {
        size_ = task_.output_norms[problem_];
        for (Index j = 0; j < width_; ++j) gradient_.set(j, get(task_.cross, problem_, j));
        for (Index j = 0; j < width_; ++j) {
            if (coef_.hi[j] == 0) continue;
            gradient_.add(-coef_[j], gram(j), 0, width_);
            size_ += ::fabs(coef_.hi[j]) * norms_[j];
        }
        bool level = true;
        for (Index i = 0; i < root_.size; ++i) {
            const Index j = order_[i];
            pull_.set(i, gradient_[j] + -slope(j, sides_[j]));
            level &= ::fabs(pull_.hi[i]) <= kNoise * norms_[j] * size_;
        }
        if (level) pull_.clear(root_.size);
        return level;
    }

    // How fast the objective falls as a held coefficient leaves its place, by the better of its ways.
    T gain(Index j, double& way) const {
        T best{-kInfinity};
        way = 1;
        if (coef_.hi[j] < task_.upper[j]) best = gradient_[j] + -slope(j, side(j, 1));
        const T down = slope(j, side(j, -1)) + -gradient_[j];
        if (coef_.hi[j] > task_.lower[j] && rounded(down) > rounded(best)) {
            way = -1;
            return down;
        }
        return best;
    }

    // Projects a held column on the active ones, which leaves `distance_` squared.
    void project(Index j) {
        for (Index i = 0; i < root_.size; ++i) work_.set(i, gram(j)[order_[i]]);
        root_.template solve_transposed<Exact>(work_, overlap_);
        distance_ = gram(j)[j] + -overlap_.dot(overlap_, 0, vector_end(root_.size));
    }
    // After `project`: makes `direction_` the combination of active columns nearest to this one, and gives
    // the size of the terms that cancel between them.
    double reach(Index j) {
        root_.solve(overlap_, direction_);
        double total = norms_[j];
        for (Index i = 0; i < root_.size; ++i) total += ::fabs(direction_.hi[i]) * norms_[order_[i]];
        return total;
    }
    bool independent(Index j) {
        project(j);
        if (rounded(distance_) > ::sqrt(task_.sum_error) * norms_[j] * norms_[j]) return true;
        const double terms = reach(j);
        return rounded(distance_) > task_.sum_error * terms * terms;
    }
    void activate(Index j, double way) {
        order_[root_.size] = j;
        active_[j] = true;
        sides_[j] = side(j, way);
        root_.append(overlap_, distance_);
    }

    // Admits up to `most` held coefficients, those of greatest gain first.
    Admission admit(Index most) {
        Index count = 0, admitted = 0;
        double way;
        for (Index j = 0; j < width_; ++j) {
            scores_[count] = active_[j] || norms_[j] == 0 ? 0 : rounded(gain(j, way)) / norms_[j];
            if (scores_[count] > kNoise * size_) candidates_[count++] = j;
        }
        for (; count && admitted < most; --count) {
            Index best = 0;
            for (Index c = 1; c < count; ++c)
                if (scores_[c] > scores_[best]) best = c;
            const Index j = candidates_[best];
            candidates_[best] = candidates_[count - 1];
            scores_[best] = scores_[count - 1];
            const T rate = gain(j, way);
            if (independent(j)) {
                pull_.set(root_.size, way > 0 ? rate : -rate);
                activate(j, way);
                ++admitted;
            } else if (admitted) {
                break;
            } else if (rounded(rate) > task_.sum_error * reach(j) * size_) {
                return trade(j, way, rounded(rate));
            }
        }
        return admitted ? Admission::some : Admission::none;
    }

    // Moves a column in for those that it depends on, which keeps the fit and lowers the penalty.
    Admission trade(Index j, double way, double rate) {
        sides_[j] = side(j, way);
        for (Index i = 0; i < root_.size && way > 0; ++i) direction_.set(i, -direction_[i]);
        const double end = stop(j, way);
        T step{kInfinity};
        if (::fabs(end) < kInfinity) step = (T{end} + -coef_[j]) * T{way};
        const Index blocked = first_to_stop(step);
        if (!(rounded(step) < kInfinity)) return Admission::endless;
        if (rounded(step) * rounded(distance_) > rate) return Admission::unresolved;
        coef_.set(j, blocked < 0 ? T{end} : coef_[j] + step * T{way});
        move(step, blocked);
        return Admission::traded;
    }

    // Newton steps to the minimum over the active coefficients, less those that stop on the way.
    void descend() {
        for (Index blocked = 0; blocked >= 0;) {
            for (Index i = 0; i < root_.size; ++i) work_.set(i, pull_[i]);
            root_.template solve_transposed<Exact>(work_, overlap_);
            root_.solve(overlap_, direction_);
            T step{1};
            blocked = first_to_stop(step);
            for (Index i = 0; i < root_.size; ++i) pull_.set(i, pull_[i] * (T{1} + -step));
            move(step, blocked);
        }
    }

    // Shortens a step along `direction_` to where a coefficient first stops. Gives its place, or -1.
    Index first_to_stop(T& step) const {
        Index blocked = -1;
        for (Index i = 0; i < root_.size; ++i) {
            const double speed = direction_.hi[i], end = stop(order_[i], speed > 0 ? 1 : -1);
            if (speed == 0 || ::fabs(end) == kInfinity) continue;
            const T room = T{end} + -coef_[order_[i]];
            if (rounded(room) / speed > 2 * rounded(step)) continue;
            const T limit = rounded(room) / speed > 0 ? room / direction_[i] : T{};
            if (rounded(step) == kInfinity || rounded(limit + -step) < 0) {
                step = limit;
                blocked = i;
            }
        }
        return blocked;
    }

    void move(T step, Index blocked) {
        for (Index i = 0; i < root_.size; ++i)
            coef_.set(order_[i], plus_product(coef_[order_[i]], step, direction_[i]));
        if (blocked < 0) return;
        const Index j = order_[blocked];
        coef_.set(j, stop(j, direction_.hi[blocked] > 0 ? 1 : -1));
        active_[j] = false;
        pull_.remove(blocked, root_.size);
        memmove(order_ + blocked, order_ + blocked + 1, (root_.size - blocked - 1) * sizeof(Index));
        root_.remove(blocked);
    }

    // Bounds what errors in the cross products can do to the active coefficients, then checks each held
    // one's gain against the error of that gain. One that is in doubt adds the move that it could make.
    Outcome bound_errors() {
        double *error = task_.error + problem_ * width_, *variance = task_.variance + problem_ * width_;
        const Numbers<false> unit{work_.hi, nullptr}, solved{overlap_.hi, nullptr};
        double condition = 0, way;
        for (Index i = 0; i < root_.size; ++i) {
            unit.clear(vector_end(root_.size));
            unit.set(i, 1.0);
            root_.solve_transposed(unit, solved, i);
            variance[order_[i]] = solved.dot(solved, vector_start(i), vector_end(root_.size));
            condition += ::sqrt(variance[order_[i]]) * norms_[order_[i]];
        }
        if (!(task_.sum_error * condition * condition < 0.1)) return Outcome::unresolved;
        const double slack = task_.sum_error * size_;
        for (Index j = 0; j < width_; ++j) error[j] = slack * condition * ::sqrt(variance[j]);

        for (Index j = 0; j < width_; ++j) {
            const double rate = active_[j] ? -kInfinity : rounded(gain(j, way));
            if (rate + slack * norms_[j] * (1 + condition) <= 0) continue;
            const bool apart = independent(j);
            const double doubt = rate + slack * reach(j);
            if (doubt <= 0) continue;
            if (!apart) {
                variance[j] = kInfinity;
                error[j] = doubt;
                continue;
            }
            error[j] = doubt / rounded(distance_);
            for (Index i = 0; i < root_.size; ++i) error[order_[i]] += ::fabs(direction_.hi[i]) * error[j];
        }
        return Outcome::solved;
    }

    const Minimisation& task_;
    const Index width_;
    Index problem_ = 0;
    double size_ = 0;  // ‖y‖ + Σ |β| ‖x‖: how large the terms are that cancel in a residual
    T distance_{};
    UpdatedRoot<Exact> root_{task_.root};

    // For each column
    Numbers<Exact> coef_{};
    Scratch<Exact> costs_{width_}, gradient_{width_};
    Buffer<double> norms_{width_}, sides_{width_}, scores_{width_};
    Buffer<Index> candidates_{width_};
    Buffer<bool> active_{width_};

    // For each active column, in the factor's order. `pull_` is the gradient less the penalty's slope.
    Index* const order_ = task_.order;
    Scratch<Exact> pull_{width_}, direction_{width_}, overlap_{width_}, work_{width_};
};

template <bool Exact>
void minimise_each(const Minimisation& task) {
    ActiveSet<Exact> search(task);
    for (Index problem = 0; problem < task.problems; ++problem) {
        task.outcomes[problem] = search.minimise(problem);
        if (task.path && task.outcomes[problem] != Outcome::solved) return;
    }
}

void minimise(const Minimisation& task) {
    task.gram.lo ? minimise_each<true>(task) : minimise_each<false>(task);
}

}  // namespace
