import { createHash } from 'node:crypto';
import type { CredentialProvider } from '@caulk/node/credential-providers';
import { type Scope, ScopedMap } from '@caulk/scope';
import type { Account } from './account.js';
import { type Answer, CACHE_KEY_TYPES } from './protocol.js';

const MAX_ANSWERS = 1000;
const MAX_AGE_MS = 7 * 24 * 3_600_000;

export interface Question {
  provider: CredentialProvider;
  /** With its registry, and with no tag or digest. */
  image: string;
  account: Account | undefined;
}

export function digestOf(value: unknown): string {
  return createHash('sha256').update(JSON.stringify(value)).digest('hex');
}

/** It has the whole provider, so that an edit of its config ends what the old one has said. */
function keyOf({ provider, image, account }: Question, type: Answer['cacheKeyType']): string {
  const reach = { Image: image, Registry: image.split('/')[0], Global: '' }[type];
  const token = provider.tokenAttributes?.cacheType === 'Token' ? account?.token : undefined;
  return digestOf([provider, type, reach, account?.proof, account?.annotations, token]);
}

/** Each answer is kept, in memory only, for as long as it says. */
export class AnswerCache {
  readonly #scope: Scope;
  readonly #answers = new ScopedMap<string, { answer: Answer; until: number }>();

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  find(question: Question): Answer | undefined {
    // By the time of day too, as timers stand still while the machine is suspended.
    return CACHE_KEY_TYPES.map((type) => this.#answers.get(keyOf(question, type))).find(
      (kept) => kept && this.#scope.clock.now() < kept.until,
    )?.answer;
  }

  keep(question: Question, answer: Answer): void {
    const lifeMs = Math.min(answer.cacheMs, MAX_AGE_MS);
    if (lifeMs === 0) return;
    const [oldest = ''] = this.#answers.keys();
    if (this.#answers.size >= MAX_ANSWERS) this.#answers.ownerOf(oldest)?.end();
    const scope = this.#scope.child('image-credentials', question.provider.name);
    const until = scope.clock.now() + lifeMs;
    this.#answers.set(scope, keyOf(question, answer.cacheKeyType), { answer, until });
    scope.after(lifeMs, () => scope.end());
  }
}
