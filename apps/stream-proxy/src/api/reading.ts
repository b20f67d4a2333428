import type { ApiObject } from '@caulk/contracts';
import type { Context } from '../context.js';
import { HttpError } from '../http/errors.js';
import { sendJson } from '../http/respond.js';
import { isOn, type PlainCall, type PlainRoute } from '../http/route.js';
import { Catalog } from './catalog.js';
import { groupOf, pathOf, type Resource } from './resource.js';
import { selectorOf } from './selectors.js';
import { tableOf } from './table.js';
import { watch } from './watch.js';

/** Get, list and watch. */
export function readingRoutes({ limits, pods }: Context, resource: Resource): PlainRoute[] {
  const { apiVersion, kind, plural, isClusterWide } = resource;
  const catalog = new Catalog(Date.now() * 1000);
  const everywhere = `${pathOf(apiVersion)}/${plural}`;
  const collection = isClusterWide
    ? everywhere
    : `${pathOf(apiVersion)}/namespaces/:namespace/${plural}`;
  const asTable = (
    { request, query }: PlainCall,
    objects: ApiObject[],
    resourceVersion?: string,
  ): object | undefined =>
    request.headers.accept?.includes('as=Table')
      ? tableOf(resource, objects, {
          resourceVersion,
          includeObject: query.get('includeObject'),
          now: Date.now(),
        })
      : undefined;
  const present = (call: PlainCall, object: ApiObject): object =>
    asTable(call, [object], object.metadata.resourceVersion) ?? object;
  const find = async ({
    scope,
    parameters: { namespace, name },
  }: PlainCall): Promise<ApiObject | undefined> =>
    catalog
      .update(await resource.list(scope))
      .entries.find(
        ({ object: { metadata } }) => metadata.name === name && metadata.namespace === namespace,
      )?.object;
  return [
    {
      methods: ['GET'],
      paths: [...new Set([everywhere, collection])],
      async answer(call) {
        const selects = selectorOf(call.parameters.namespace, call.query, resource.fields);
        if (isOn(call.query, 'watch'))
          return watch(
            { resource, catalog, stallTimeoutMs: limits.stallTimeoutMs },
            call,
            selects,
            (object) => present(call, object),
          );
        const { entries, version } = catalog.update(await resource.list(call.scope));
        const items = entries.map(({ object }) => object).filter(selects);
        const resourceVersion = String(version);
        sendJson(
          call.response,
          asTable(call, items, resourceVersion) ?? {
            kind: `${kind}List`,
            apiVersion,
            metadata: { resourceVersion },
            items,
          },
        );
      },
    },
    {
      methods: ['GET'],
      paths: [`${collection}/:name`, `${collection}/:name/status`],
      async answer(call) {
        const { name = '' } = call.parameters;
        // A pod may only just have started, so the copy is refreshed before it is called missing.
        const found = (await find(call)) ?? (await pods.refresh(call.scope).then(() => find(call)));
        // kubectl blames a missing object on its namespace, unless that exists.
        const implied = kind === 'Namespace' && {
          apiVersion,
          kind,
          metadata: { name, uid: name },
          status: { phase: 'Active' },
        };
        const object = found ?? implied;
        if (!object)
          throw new HttpError(
            404,
            `${[plural, groupOf(apiVersion)].filter(Boolean).join('.')} "${name}" not found`,
          );
        sendJson(call.response, present(call, object));
      },
    },
  ];
}
