import { type ClusterUser, reviewAccess, reviewToken } from '@caulk/contracts';
import type { Context } from './context.js';

interface TokenReview {
  status?: { authenticated?: boolean; user?: Partial<ClusterUser> };
}

interface AccessReview {
  status?: { allowed?: boolean; reason?: string };
}

export function answerReviews({ api, bus, config, scope }: Context): void {
  bus.handle(scope, reviewToken, async ({ token }, call) => {
    if (token === '') return {};
    const path = '/apis/authentication.k8s.io/v1/tokenreviews';
    const { status } = await api.create<TokenReview>(call, path, { spec: { token } });
    return status?.authenticated ? { user: { username: '', groups: [], ...status.user } } : {};
  });

  bus.handle(scope, reviewAccess, async ({ user: { username, ...rest }, ...asked }, call) => {
    const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
    const node = { version: 'v1', resource: 'nodes', name: config.nodeName };
    const spec = { user: username, ...rest, resourceAttributes: { ...node, ...asked } };
    const { status } = await api.create<AccessReview>(call, path, { spec });
    return { allowed: status?.allowed === true, reason: status?.reason ?? '' };
  });
}
