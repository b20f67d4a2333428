import { digestOf } from '@caulk/pod-spec';
import { keyOfObject, NODE_PORTS, type Service, type ServicePort } from '@caulk/pod-spec/objects';
import type { Address } from '../state.js';

interface Wish {
  key: string;
  asked: number | undefined;
  held: number | undefined;
}

export const portKeyOf = ({ port, protocol }: ServicePort): string => `${port}/${protocol}`;

const numberOf = (ip: string): number =>
  ip.split('.').reduce((sum, part) => sum * 256 + Number(part), 0);
const ipOf = (number: number): string =>
  [24, 16, 8, 0].map((shift) => (number >>> shift) & 255).join('.');

/** What is asked for comes first, and then what is held. The rest follows from the name, so it comes back the same. */
function share(wishes: Wish[], first: number, last: number): Map<string, number> {
  const given = new Map<string, number>();
  const taken = new Set<number>();
  const grant = (key: string, number: number | undefined): void => {
    if (
      number === undefined ||
      number < first ||
      number > last ||
      taken.has(number) ||
      given.has(key)
    )
      return;
    given.set(key, number);
    taken.add(number);
  };
  for (const { key, asked } of wishes) grant(key, asked);
  for (const { key, held } of wishes) grant(key, held);
  const size = last - first + 1;
  for (const { key } of wishes.filter((each) => !given.has(each.key))) {
    const start = Number.parseInt(digestOf(key).slice(0, 8), 16);
    for (let step = 0; taken.size < size && !given.has(key); step++)
      grant(key, first + ((start + step) % size));
  }
  return given;
}

/** Each Service's address and node ports, by `keyOfObject`. */
export function allocate(
  services: readonly Service[],
  heldBy: (key: string) => Address | undefined,
  range: string,
): { addresses: Map<string, Address>; problems: string[] } {
  const [base = '', bits] = range.split('/');
  const size = 2 ** (32 - Number(bits));
  const network = numberOf(base) - (numberOf(base) % size);
  const maybe = (ip: string | undefined): number | undefined =>
    ip === undefined ? undefined : numberOf(ip);
  const addressed = services.filter(({ spec }) => spec.clusterIP !== 'None');
  const ips = share(
    addressed.map((each) => ({
      key: keyOfObject(each),
      asked: maybe(each.spec.clusterIP),
      held: maybe(heldBy(keyOfObject(each))?.clusterIP),
    })),
    network + 1,
    network + size - 2,
  );
  const exposed = ({ spec }: Service): ServicePort[] =>
    spec.type === 'ClusterIP' ? [] : (spec.ports ?? []);
  // TCP and UDP may have the same number.
  const ports = new Map(
    ['TCP', 'UDP'].flatMap((protocol) => {
      const wishes = addressed.flatMap((each) =>
        exposed(each)
          .filter((port) => port.protocol === protocol)
          .map((port) => ({
            key: `${keyOfObject(each)} ${portKeyOf(port)}`,
            asked: port.nodePort,
            held: heldBy(keyOfObject(each))?.nodePorts[portKeyOf(port)],
          })),
      );
      return [...share(wishes, NODE_PORTS.first, NODE_PORTS.last)];
    }),
  );

  const addresses = new Map<string, Address>();
  const problems: string[] = [];
  for (const service of addressed) {
    const key = keyOfObject(service);
    const [ip, asked] = [ips.get(key), service.spec.clusterIP];
    const clusterIP = ip === undefined ? undefined : ipOf(ip);
    if (!clusterIP)
      problems.push(
        `${key} has no address, as ${range} is used up: widen --service-cluster-ip-range`,
      );
    else if (asked && asked !== clusterIP)
      problems.push(
        `${key} has the address ${clusterIP}, as ${asked} is taken or outside ${range}: change or remove its clusterIP`,
      );
    const nodePorts: Address['nodePorts'] = {};
    for (const port of exposed(service)) {
      const given = ports.get(`${key} ${portKeyOf(port)}`);
      if (given) nodePorts[portKeyOf(port)] = given;
      if (!given) problems.push(`${key} has no node port for ${portKeyOf(port)}, as all are taken`);
      else if (port.nodePort && port.nodePort !== given)
        problems.push(
          `${key} has the node port ${given}, as another Service has ${port.nodePort}: change its nodePort`,
        );
    }
    addresses.set(key, { clusterIP, nodePorts });
  }
  return { addresses, problems };
}
