import type { Context } from '../context.js';
import { noRoute } from '../http/no-route.js';
import { matchPath, type PlainRoute, POD_READERS, requestPath, type Route } from '../http/route.js';

/** What kubectl reads. It is loaded by the first call, so a node that gets none pays nothing for it. */
export function kubectlRoutes(context: Context): Route[] {
  let loading: Promise<PlainRoute[]> | undefined;
  const paths = ['/api/*', '/apis/*', '/openapi/*', '/version'];
  const answer: PlainRoute['answer'] = async (call) => {
    const { request } = call;
    const routes = await (loading ??= import('./routes.js').then(({ apiRoutes }) =>
      apiRoutes(context),
    ));
    const matches = matchPath(routes, requestPath(request));
    const match = matches.find(({ route }) => route.methods.includes(request.method ?? ''));
    if (!match) throw noRoute(request, context.service.config, matches.length > 0);
    await match.route.answer({ ...call, parameters: match.parameters });
  };
  return [
    { methods: ['GET'], paths, subresources: POD_READERS, answer },
    { methods: ['POST', 'PATCH'], paths, answer },
  ];
}
