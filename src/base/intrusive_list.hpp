#pragma once

namespace millrace::detail {

/// A base that puts its object in one ring. `Tag` tells apart the hooks of an object in several.
template <class Tag = void>
class list_hook {
public:
    list_hook() = default;
    list_hook(const list_hook&) = delete;
    list_hook& operator=(const list_hook&) = delete;
    ~list_hook() {
        previous_->next_ = next_;
        next_->previous_ = previous_;
    }

    [[nodiscard]] bool linked() const noexcept { return next_ != this; }
    [[nodiscard]] list_hook* next() const noexcept { return next_; }
    [[nodiscard]] list_hook* previous() const noexcept { return previous_; }

    /// Leaves the ring. Harmless when in none.
    void unlink() noexcept {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

    /// Joins the ring of `other`, from outside any.
    void link_before(list_hook& other) noexcept {
        previous_ = other.previous_;
        next_ = &other;
        previous_->next_ = this;
        other.previous_ = this;
    }

private:
    list_hook* previous_ = this;
    list_hook* next_ = this;
};

/// A doubly linked list of objects that it does not own.
template <class T, class Tag = void>
class intrusive_list {
    using hook = list_hook<Tag>;

public:
    /// Looks one ahead, so the current element may be removed.
    class iterator {
    public:
        explicit iterator(hook* at) noexcept : at_(at), next_(at->next()) {}
        T& operator*() const noexcept { return static_cast<T&>(*at_); }
        bool operator==(const iterator& other) const noexcept { return at_ == other.at_; }
        iterator& operator++() noexcept { return *this = iterator(next_); }

    private:
        hook* at_;
        hook* next_;
    };

    [[nodiscard]] bool empty() const noexcept { return !head_.linked(); }
    [[nodiscard]] T& front() const noexcept { return static_cast<T&>(*head_.next()); }
    [[nodiscard]] T& back() const noexcept { return static_cast<T&>(*head_.previous()); }
    iterator begin() noexcept { return iterator(head_.next()); }
    static iterator at(T& element) noexcept { return iterator(&element); }
    iterator end() noexcept { return iterator(&head_); }

    void push_back(T& element) noexcept { static_cast<hook&>(element).link_before(head_); }

    T& pop_front() noexcept {
        T& first = front();
        remove(first);
        return first;
    }

    static void remove(T& element) noexcept { static_cast<hook&>(element).unlink(); }

    /// Whether `element` is in any list of this kind.
    static bool holds(const T& element) noexcept {
        return static_cast<const hook&>(element).linked();
    }

private:
    hook head_;
};

}  // namespace millrace::detail
