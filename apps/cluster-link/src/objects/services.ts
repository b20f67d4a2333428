import { serviceVariables } from '@caulk/contracts';
import { type ApiObject, listAndWatch } from '@caulk/kube-api';
import { type ServiceAddress, serviceVariablesFor } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import type { Context } from '../context.js';
import { FirstList } from './first-list.js';

interface ApiService extends ApiObject {
  spec?: { clusterIP?: string; ports?: ServiceAddress['ports'] };
}

function addressOf({ metadata, spec }: ApiService): ServiceAddress | undefined {
  const { clusterIP: ip = '', ports = [] } = spec ?? {};
  if (ip === '' || ip === 'None') return undefined;
  const { namespace = '', name } = metadata;
  const kept = ports.map(({ name, port, protocol }) => ({ name, port, protocol }));
  return { namespace, name, ip, ports: kept };
}

export function answerServices({ api, bus, scope }: Context): void {
  const services = new Map<string, ServiceAddress>();
  const firstList = new FirstList();
  const take = (service: ApiService, deleted: boolean): void => {
    const address = deleted ? undefined : addressOf(service);
    if (address) services.set(service.metadata.uid, address);
    else services.delete(service.metadata.uid);
  };
  listAndWatch<ApiService>(scope, api, {
    path: '/api/v1/services',
    fieldSelector: '',
    onList: (listed) => {
      services.clear();
      for (const service of listed) take(service, false);
      firstList.arrived();
    },
    onChange: take,
    onHealth: firstList.noteHealth,
  });
  bus.handle(scope, serviceVariables, async (asked, call) => {
    await firstList.wait(call).catch((error: unknown) => {
      throw new Error(`cannot list the Services: ${messageOf(error)}`, { cause: error });
    });
    return { variables: serviceVariablesFor(services.values(), asked) };
  });
}
