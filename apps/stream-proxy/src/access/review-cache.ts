import { createHash } from 'node:crypto';
import { NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import { HttpError } from '../http/errors.js';

export interface ReviewCacheOptions<Answer> {
  maxAnswers: number;
  /** How many different questions may be with the API server at once. */
  maxPending: number;
  lifetimeMs: (answer: Answer) => number;
}

/**
 * Remembers the API server's answers, but not its failures. Callers with the same question share
 * one review. Only a digest of a question is kept, as it may be a token, and of any length.
 */
export class ReviewCache<Answer> {
  readonly #scope: Scope;
  readonly #options: ReviewCacheOptions<Answer>;
  readonly #pending = new ScopedMap<string, Promise<Answer>>();
  /** The least recently used comes first. */
  readonly #answers = new Map<string, { answer: Answer; forget: () => void }>();

  constructor(owner: Scope, name: string, options: ReviewCacheOptions<Answer>) {
    this.#scope = owner.child('review-cache', name);
    this.#options = options;
    this.#scope.defer(() => this.#answers.clear());
  }

  get size(): number {
    return this.#answers.size;
  }

  /** `review` runs in a scope of its own, so the caller that began it may leave. */
  async ask(
    caller: Scope,
    question: string,
    review: (scope: Scope) => Promise<Answer>,
  ): Promise<Answer> {
    const key = createHash('sha256').update(question).digest('base64');
    const known = this.#answers.get(key);
    if (known) {
      this.#answers.delete(key);
      this.#answers.set(key, known);
      return known.answer;
    }
    return caller.wait(this.#pending.get(key) ?? this.#begin(key, review), NO_DEADLINE);
  }

  #begin(key: string, review: (scope: Scope) => Promise<Answer>): Promise<Answer> {
    if (this.#pending.size >= this.#options.maxPending) {
      const message = 'too many credentials are waiting for the API server to review them';
      throw new HttpError(429, message, { 'Retry-After': '1' });
    }
    this.#scope.throwIfAborted();
    const scope = this.#scope.child('review');
    const answered = review(scope)
      .then((answer) => this.#keep(key, answer))
      .finally(() => scope.end());
    this.#pending.set(scope, key, answered);
    return answered;
  }

  #keep(key: string, answer: Answer): Answer {
    const { maxAnswers, lifetimeMs } = this.#options;
    if (lifetimeMs(answer) <= 0 || this.#scope.aborted) return answer;
    if (this.#answers.size >= maxAnswers) {
      const [oldest] = this.#answers.values();
      oldest?.forget();
    }
    const forget = (): void => {
      cancel();
      this.#answers.delete(key);
    };
    const cancel = this.#scope.after(lifetimeMs(answer), forget);
    this.#answers.set(key, { answer, forget });
    return answer;
  }
}
