export interface Summary {
  median: number;
  /** The quartiles. */
  low: number;
  high: number;
  samples: number[];
}

function quantile(values: readonly number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const place = (sorted.length - 1) * share;
  const [below = NaN, above = NaN] = [sorted[Math.floor(place)], sorted[Math.ceil(place)]];
  return below + (above - below) * (place % 1);
}

export function median(values: readonly number[]): number {
  return quantile(values, 0.5);
}

export function summarize(samples: number[]): Summary {
  const [low, high] = [quantile(samples, 0.25), quantile(samples, 0.75)];
  return { median: median(samples), low, high, samples };
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The median slope between any two points (Theil and Sen), which a few outliers do not move. */
export function slope(points: readonly (readonly [x: number, y: number])[]): number {
  return median(
    points.flatMap(([x1, y1], index) =>
      points.slice(index + 1).flatMap(([x2, y2]) => (x2 === x1 ? [] : (y2 - y1) / (x2 - x1))),
    ),
  );
}

export async function timeMs(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

export async function repeat<Result>(
  times: number,
  once: (index: number) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let index = 0; index < times; index++) results.push(await once(index));
  return results;
}
