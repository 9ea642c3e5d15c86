"""pydantic-graph, through its builder. It keeps no checkpoints."""

from pydantic_graph import GraphBuilder, reduce_list_append


async def counter(job):
    builder = GraphBuilder(input_type=int, output_type=int)

    @builder.step
    async def add(ctx):
        return ctx.inputs + 1

    again = builder.match(int, matches=lambda count: count < job.size).to(add)
    decision = builder.decision().branch(again).branch(builder.match(int).to(builder.end_node))
    builder.add(builder.edge_from(builder.start_node).to(add), builder.edge_from(add).to(decision))
    graph = builder.build()
    with job.timed():
        return await graph.run(inputs=0)


async def fan_out(job):
    builder = GraphBuilder(input_type=list[int], output_type=list[int])

    @builder.step
    async def double(ctx):
        return ctx.inputs * 2

    collect = builder.join(reduce_list_append, initial_factory=list)
    builder.add_mapping_edge(builder.start_node, double)
    builder.add(builder.edge_from(double).to(collect), builder.edge_from(collect).to(builder.end_node))
    graph = builder.build()
    with job.timed():
        results = await graph.run(inputs=list(range(job.size)))
    # It joins in order of arrival.
    return sorted(results)
