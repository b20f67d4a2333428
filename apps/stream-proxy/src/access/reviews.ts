import { BusError } from '@caulk/bus';
import { reviewAccess, reviewToken } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { Gauge, type Service } from '@caulk/service';
import { HttpError } from '../http/errors.js';
import type { Authorizer, TokenAuthenticator, User } from './gate.js';
import { ReviewCache } from './review-cache.js';

const LIMITS = { maxAnswers: 4_096, maxPending: 128 };
/** Well above any real token, and well below what a header or the bus can carry. */
const MAX_TOKEN_LENGTH = 64 * 1024;
/** Every API server allows this group everything, so its members need not wait for one. */
const SUPERUSERS = 'system:masters';

export interface Reviews {
  authenticateToken: TokenAuthenticator;
  authorize: Authorizer;
}

/** TokenReview and SubjectAccessReview, which cluster-link puts to the API server. */
export function createReviews({ scope, config, bus, log, metrics }: Service): Reviews {
  const users = new ReviewCache<User | undefined>(scope, 'tokens', {
    ...LIMITS,
    lifetimeMs: () => config.tokenCacheTtlMs,
  });
  const rights = new ReviewCache<boolean>(scope, 'rights', {
    ...LIMITS,
    lifetimeMs: (allowed) =>
      allowed ? config.authorizedCacheTtlMs : config.unauthorizedCacheTtlMs,
  });
  new Gauge({
    name: 'caulk_api_cached_reviews',
    help: "The API server's answers about tokens and rights that are remembered.",
    labelNames: ['kind'],
    registers: [metrics],
    collect() {
      this.set({ kind: 'token' }, users.size);
      this.set({ kind: 'access' }, rights.size);
    },
  });

  let tokenReviewsFail = false;
  const userOf = async ({ signal }: Scope, token: string): Promise<User | undefined> => {
    const { user } = await bus.request(reviewToken, { token }, { signal });
    tokenReviewsFail = false;
    if (!user?.username) return undefined;
    const { username: name, groups, uid, extra } = user;
    return { name, groups, ...(uid && { uid }), ...(extra && { extra }) };
  };

  return {
    async authenticateToken(call, token) {
      if (token.length > MAX_TOKEN_LENGTH) return undefined;
      try {
        return await users.ask(call, token, (review) => userOf(review, token));
      } catch (error) {
        if (!(error instanceof BusError)) throw error;
        // Said once, and only here: the caller is still a stranger.
        if (!tokenReviewsFail) log.warn(`bearer tokens are refused for now: ${error.message}`);
        tokenReviewsFail = true;
        return undefined;
      }
    },

    async authorize(call, { name: username, ...rest }, right) {
      if (rest.groups.includes(SUPERUSERS)) return true;
      const question = { user: { username, ...rest }, ...right };
      try {
        return await rights.ask(call, JSON.stringify(question), async ({ signal }) => {
          return (await bus.request(reviewAccess, question, { signal })).allowed;
        });
      } catch (error) {
        if (!(error instanceof BusError)) throw error;
        const asked = `user=${username}, verb=${right.verb}, resource=nodes, subresource=${right.subresource}`;
        throw new HttpError(500, `Authorization error (${asked}): ${error.message}`);
      }
    },
  };
}
