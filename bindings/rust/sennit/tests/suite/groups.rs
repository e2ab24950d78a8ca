use std::thread;

use sennit::{Bf16, Blocks, Context, ErrorKind, Group, GroupOptions, Reduction, Shared};

use crate::support::{LARGE, on_each_transport};

/// Runs `member` on each of three ranks, in a thread each.
fn in_a_group(context: &Context, member: fn(Group<Shared>) -> sennit::Result<()>) {
    let workers = [(); 3].map(|()| context.worker().shared().unwrap());
    let addresses = workers.each_ref().map(|worker| worker.address().unwrap());
    thread::scope(|scope| {
        for (worker, rank) in workers.into_iter().zip(0..) {
            let group = worker.group(&addresses, rank, &GroupOptions::default()).unwrap();
            scope.spawn(move || member(group).unwrap());
        }
    });
}

#[test]
fn each_collective_gives_its_result() {
    on_each_transport(|context| {
        in_a_group(context, |group| {
            let (rank, uneven) = (group.rank(), Blocks::Counts(&[0, 1, 2]));
            let (own, at_root) =
                (vec![rank; rank as usize], |all: Vec<u32>| (rank == 1).then_some(all));
            let large = group.all_reduce(vec![f64::from(rank); LARGE], Reduction::Average).post();
            group.barrier().wait()?;
            assert_eq!(large.wait()?, vec![1.0; LARGE]);
            assert_eq!(group.broadcast(vec![rank; 2], 2).wait()?, [2, 2]);
            let reduced = group.reduce(vec![1 << rank], Reduction::Or, 1).wait()?;
            assert_eq!(reduced, at_root(vec![7]).unwrap_or(vec![1 << rank]));
            let gathered = group.gather(&own, uneven, 1).wait()?;
            assert_eq!(gathered, at_root(vec![1, 2, 2]).unwrap_or_default());
            assert_eq!(group.all_gather(&own, uneven).wait()?, [1, 2, 2]);
            let whole = at_root(vec![1, 2, 2]).unwrap_or_default();
            assert_eq!(group.scatter(whole, uneven, 1).wait()?, own);
            assert_eq!(group.reduce_scatter(vec![1, 2, 2], uneven, Reduction::Max).wait()?, own);
            let traded = group.all_to_all(vec![rank; 3], uneven, Blocks::Each(own.len())).wait()?;
            assert_eq!(traded, [0, 1, 2].map(|from| vec![from; own.len()]).concat());
            assert_eq!(
                group.all_reduce(vec![Bf16(0x3f80)], Reduction::Sum).wait()?,
                [Bf16(0x4040)]
            );
            Ok(())
        });
    });
}

#[test]
fn a_refusal_or_a_mismatch_hands_the_vector_back() {
    on_each_transport(|context| {
        in_a_group(context, |group| {
            for blocks in [Blocks::Each(2), Blocks::Counts(&[3]), Blocks::Each(usize::MAX)] {
                let error =
                    group.reduce_scatter(vec![7; 3], blocks, Reduction::Sum).wait().unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Invalid);
                assert_eq!(error.into_buffer().unwrap().into_vec(), [7; 3]);
            }
            let own = vec![7; 1 + group.rank() as usize];
            let error = group.all_reduce(own.clone(), Reduction::Sum).wait().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch);
            assert_eq!(error.into_buffer().unwrap().into_vec(), own);
            group.barrier().wait()
        });
    });
}

#[test]
fn the_survivors_go_on_in_a_subset() {
    on_each_transport(|context| {
        in_a_group(context, |group| {
            group.barrier().wait()?;
            if group.rank() == 1 {
                return Ok(());
            }
            assert_eq!(group.barrier().wait().unwrap_err().kind(), ErrorKind::PeerLost);
            assert_eq!(group.info()?.failed_rank, Some(1));
            let pair = group.subset(&[2, 0], &GroupOptions::default())?;
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
            let ranks = pair.all_gather(&[group.rank()], Blocks::Each(1));
            assert_eq!(runtime.block_on(async { ranks.await })?, [2, 0]);
            Ok(())
        });
    });
}
