import { describe, expect, test } from 'vitest';
import { imageOf, START, template, World } from './world.js';

const jobSpec = (image, spec = {}) => ({
  template: template(image, { restartPolicy: 'Never' }),
  ...spec,
});
const secondsOf = (world) => world.made.map(({ at }) => (at - START) / 1000);
const endOf = (world) => world.record.jobs.at(-1).end?.reason;

describe('a Job', () => {
  const run = async (image, spec, seconds) =>
    (await new World().apply('Job', jobSpec(image, spec))).run(seconds);

  test('backs off, and stops at its limit with its pods on view', async () => {
    const world = await run('fail', { backoffLimit: 3 }, 600);
    expect([secondsOf(world), endOf(world), world.pods.length]).toEqual([
      [0, 15, 40, 85],
      'BackoffLimitExceeded',
      4,
    ]);
  });

  test('runs each index once, a few at a time, and keeps ten pods', async () => {
    const world = await new World().apply(
      'Job',
      jobSpec('ok', { completions: 14, parallelism: 3, completionMode: 'Indexed' }),
    );
    world.run(60, () => expect(world.live.length).toBeLessThanOrEqual(3));
    expect(world.made.map(({ pod }) => Number(pod.spec.containers[0].env[0].value))).toEqual([
      ...Array(14).keys(),
    ]);
    expect([endOf(world), world.pods.length]).toEqual(['Completed', 10]);
  });

  test('as a work queue, starts no more after a success', async () => {
    const world = await run('ok', { parallelism: 2 }, 30);
    expect([secondsOf(world), endOf(world)]).toEqual([[0, 0], 'Completed']);
  });

  test('is stopped at its deadline, and does not run again once its pods have expired', async () => {
    const world = await run('good', { activeDeadlineSeconds: 20, ttlSecondsAfterFinished: 10 }, 25);
    expect(world.pods).toMatchObject([{ stop: 'DeadlineExceeded' }]);
    expect([world.run(60).pods, secondsOf(world)]).toEqual([[], [0]]);
  });

  test('waits while it is suspended, and runs again only for a new template', async () => {
    const world = await run('ok', { suspend: true }, 10);
    (await world.apply('Job', jobSpec('ok'))).run(10);
    (await world.apply('Job', jobSpec('ok', { backoffLimit: 9 }))).run(10);
    (await world.apply('Job', jobSpec('good'))).run(10);
    (await world.apply('Job', jobSpec('missing'))).run(10);
    expect(world.pods.map(imageOf)).toEqual(['good']);
    (await world.apply('Job', jobSpec('fail'))).run(3);
    expect(secondsOf(world)).toEqual([10, 30, 52]);
  });
});

describe('a CronJob', () => {
  const HOUR_MS = 3_600_000;
  const cron = (image, spec = {}, world = new World()) =>
    world.apply('CronJob', {
      schedule: '* * * * *',
      timeZone: 'UTC',
      jobTemplate: { spec: jobSpec(image, { backoffLimit: 0 }) },
      ...spec,
    });

  test('runs at each time, keeps its history, and is in trouble only for its last run', async () => {
    const world = (await cron('fail')).run(130);
    expect(world.plan.trouble).toMatchObject({ reason: 'BackoffLimitExceeded' });
    (await cron('ok', {}, world)).run(300);
    expect(secondsOf(world)).toEqual([50, 110, 170, 230, 290, 350, 410]);
    expect([world.pods.map(imageOf), world.plan.trouble]).toEqual([
      ['fail', 'ok', 'ok', 'ok'],
      undefined,
    ]);
  });

  test.each([
    ['Allow', 10, 10],
    ['Forbid', 1, 1],
    ['Replace', 12, 1],
  ])('with %s, runs that hang make %i pods and keep %i', async (concurrencyPolicy, made, kept) => {
    const world = (await cron('good', { concurrencyPolicy })).run(720);
    expect([world.made.length, world.live.length]).toEqual([made, kept]);
  });

  test.each([
    [{}, ['2027-01-04T02:00:00Z']],
    [{ startingDeadlineSeconds: 7_200 }, ['2027-01-04T02:00:00Z']],
    [{ startingDeadlineSeconds: 600 }, []],
  ])('after three nights off, with %j, it makes up for %j', async (spec, times) => {
    const world = (await cron('ok', { schedule: '0 2 * * *', ...spec })).run(1);
    world.now += 75 * HOUR_MS;
    world.run(30);
    expect([world.made.length, world.plan.status.lastScheduleTime]).toEqual([
      times.length,
      times[0],
    ]);
    expect(world.plan.dueAt).toBe(Date.parse('2027-01-05T02:00:00Z'));
  });

  test('owes nothing for the past of a new schedule, or for a clock that is set back', async () => {
    const world = (await cron('ok', { schedule: '0 23 * * *' })).run(1);
    world.now += 5 * HOUR_MS;
    (await cron('ok', { schedule: '1 * * * *' }, world)).run(30);
    expect(world.made).toEqual([]);
    world.run(60).now -= 90_000;
    expect(world.run(120).made).toHaveLength(1);
  });

  test('goes on after a clock that was years ahead is put right', async () => {
    const world = (await cron('ok')).run(1);
    world.now += 50_000 * HOUR_MS;
    world.run(10).now = START + HOUR_MS;
    expect(world.run(120).made).toHaveLength(4);
  });
});
